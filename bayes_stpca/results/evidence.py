"""An estimate of a model's evidence."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Evidence:
    """The log density of the data's contrasts under a model, with all that it has integrated out.

    Attributes
    ----------
    log_evidence, error
        In nats. `error` is the Monte Carlo standard error. An approximation's own has none
        (0), which says nothing about its bias.
    method
        "bridge", "smc", "annealing", "quadrature", "importance sampling", or the method of the
        approximation whose own evidence this is.
    problems
        Why the estimate cannot be trusted, with the remedy.
    approximate
        Whether this is Laplace's estimate or a variational bound, whose bias is unknown.

    Examples
    --------
    >>> import numpy as np, bayes_stpca as bs
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(12, 1)) * np.sin(np.arange(30) / 4)
    >>> data += rng.normal(scale=0.1, size=(12, 30))
    >>> fit = bs.laplace(bs.StPCA(1), data, progress=False)
    >>> estimate = bs.evidence(fit)
    >>> estimate.reliable, estimate.approximate
    (True, True)
    """

    log_evidence: float
    error: float
    method: str
    problems: tuple[str, ...] = ()
    approximate: bool = False

    @property
    def reliable(self) -> bool:
        """Whether the estimate and the fit behind it passed their checks."""
        return not self.problems

    @property
    def headline(self) -> str:
        """For the package's own use: the estimate and its verdict in one line."""
        error = ", approximate" if self.approximate else f" ± {self.error:.2g}"
        verdict = "" if self.reliable else ": NOT RELIABLE"
        return f"log evidence {self.log_evidence:.2f}{error}, by {self.method}{verdict}"

    def __str__(self) -> str:
        return "\n".join([self.headline, *(f"  - {problem}" for problem in self.problems)])
