"""Linear algebra on a kernel's correlation matrix R. Nothing outside knows how R is stored.

Every solver factorises I + τR and draws from N(0, R), and `choice` picks the cheapest that is exact
for a kernel and its locations. `table` interpolates what the likelihood needs of R, and `direct`
computes the same in JAX. This package imports only `data`. Any layer above may import it, but
`models` may not import `table` or `direct`.
"""
