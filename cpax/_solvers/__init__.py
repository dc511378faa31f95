"""The solvers, with one loop, one frame rule and one derivative rule for them all."""
