"""The default method's path for wide tables: one model for all columns."""
