"""Variational EM for gsPPCA (Bouveyron, Latouche and Mattei)."""
