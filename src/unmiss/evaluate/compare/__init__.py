"""Test imputers against each other on hidden cells."""
