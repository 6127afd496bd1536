"""Multiple imputation and pooling."""
