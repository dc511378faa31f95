"""Robust statistics on a few shapes at a time, in NumPy: what a set is like, and what is not."""
