"""Labelled results: fits, their verdicts, predictions and files."""
