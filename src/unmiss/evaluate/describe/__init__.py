"""Where a table's gaps are, and what they depend on."""
