"""Procedural 3D faces, for examples, tests and benchmarks that need no data."""

from .population import synthetic_faces

__all__ = ["synthetic_faces"]
