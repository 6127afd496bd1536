"""Detect the structure of a table: column types, missing-value codes, skip patterns, censoring, panels and rules."""
