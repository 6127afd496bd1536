"""The analysis models, on arrays. statsmodels supplies each likelihood that it can evaluate with weights."""
