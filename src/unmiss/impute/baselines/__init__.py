"""Classical imputers to measure others against."""
