"""One interface to pandas, polars, pyarrow and NumPy tables."""
