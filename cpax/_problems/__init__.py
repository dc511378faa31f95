"""The one reduction over a set of shapes, and the problems that stand on it."""
