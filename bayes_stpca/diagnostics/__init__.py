"""Checks of a model against its data, of an approximation, and of a method itself.

`model_checks` compares the statistics of `residuals` with those of replicated data, and `misfit`
says what a failure means. `approximation` measures one fit against an exact one. `calibration`
ranks simulated truths among a method's draws. This package imports `selection`, `inference` and
the layers below them. `analysis` and those above may import it.
"""
