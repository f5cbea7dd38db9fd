"""A study's answer: whether the groups differ, where, and how well they are predicted."""
