"""Frames to and from a float matrix: kinds, levels, bounds and write-back."""
