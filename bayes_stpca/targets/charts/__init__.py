"""Coordinates for the scores that remove their rotation."""
