"""Test whether a new batch is like the rows that a model was fitted on."""
