"""Variational EM for gsPPCA (Bouveyron, Latouche and Mattei).

`algorithm` ranks the features of a plain array and cuts the ranking by the evidence in `bessel`.
`selection` is the public `vem`, and the classifier in `estimators` imports `algorithm`.
"""
