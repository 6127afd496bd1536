"""Limits of detection: those that cells state, and the soft ones that a pattern of gaps shows."""
