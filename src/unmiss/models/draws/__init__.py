"""Multiple imputation by Gibbs sampling from a chain of regressions."""
