"""Where shapes lie: in an array, over devices or on the host. Knows nothing of the method."""
