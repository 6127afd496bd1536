"""Group feature screening for columns with gaps."""
