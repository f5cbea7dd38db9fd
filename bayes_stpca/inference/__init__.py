"""Sampling, approximation and evidence for any Target."""
