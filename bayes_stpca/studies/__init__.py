"""Replicated experiments and their runner."""
