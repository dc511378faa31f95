"""The transform families and pairwise alignment."""
