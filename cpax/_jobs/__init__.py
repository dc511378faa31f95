"""The functions that users call, from their arguments to their results."""
