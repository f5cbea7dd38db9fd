"""Targets for data with missing cells."""
