"""Detect a table's group, its time index and its seasons."""
