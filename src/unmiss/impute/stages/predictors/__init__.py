"""The stage that learns from text, coordinates and keys with many levels."""
