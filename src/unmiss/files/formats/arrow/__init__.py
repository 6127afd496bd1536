"""Parquet and Arrow files, and directories of Parquet files."""
