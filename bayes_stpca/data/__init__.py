"""Reading, preparing and laying out measurements."""
