"""Arithmetic, derivative plumbing and argument checks. Knows nothing of the method."""
