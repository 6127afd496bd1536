"""Plain data to HTML and plots."""
