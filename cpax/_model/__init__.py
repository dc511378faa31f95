"""A linear shape model and its use. Knows nothing of how one is learned."""
