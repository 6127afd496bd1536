"""The default method's usual path: an ensemble for each column."""
