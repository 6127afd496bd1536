"""Whole jobs on files, which the command runs: read, fit, fill and write."""
