"""The mathematics of screening, on arrays."""
