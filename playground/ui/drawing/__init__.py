"""Results as notebooks show them: HTML and data frames, made from plain data."""
