"""Models given data with missing cells."""
