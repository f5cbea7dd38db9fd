"""Estimators of the evidence."""
