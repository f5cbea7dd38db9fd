"""The exact samplers."""
