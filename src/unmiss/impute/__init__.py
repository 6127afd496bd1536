"""Estimators: one base that keeps the promises, a file per method, the registry and the model file."""
