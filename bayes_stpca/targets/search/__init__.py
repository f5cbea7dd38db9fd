"""The search for a posterior's modes."""
