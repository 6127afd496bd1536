"""From cells as people write them to typed values, and back."""
