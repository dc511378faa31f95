"""Rotations, angle ranges, domains and quadrature. Knows nothing of shapes."""
