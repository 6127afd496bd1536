"""The scale on which each numeric column is modelled."""
