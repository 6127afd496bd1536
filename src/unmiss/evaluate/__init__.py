"""Describe gaps, make them, and compare imputers on them."""
