"""Models of the predictors that the row model cannot use well: text, coordinates and keys with many levels."""
