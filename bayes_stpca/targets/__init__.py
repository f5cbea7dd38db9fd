"""A model and its data as a log density in fast coordinates."""
