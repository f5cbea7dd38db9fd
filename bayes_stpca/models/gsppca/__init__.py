"""Globally sparse probabilistic PCA (Bouveyron, Latouche and Mattei)."""
