"""IMLP: a small network for each missing pattern."""
