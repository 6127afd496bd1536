"""Layers and the training loop that every network shares."""
