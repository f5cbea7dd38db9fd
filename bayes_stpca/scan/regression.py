"""Least squares for many responses at once, with errors that allow for unequal spreads.

With X the design, M its residual projector and c a contrast, the estimate is δ = wᵀy for w = X⁺ᵀc.
Its variance is the sandwich of Bell and McCaffrey (2002), summed over the independent units g:

    Σ_g (u_gᵀ r_g)²,    u_g = M_gg^(−1/2) w_g,    r = My.

For units of one row each that is HC2, and for pairs it is the paired t-test. Its degrees of freedom
are Satterthwaite's, (tr B)² / ‖B‖², where B_gh = u_gᵀ M_gh u_h.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse

from bayes_stpca.data.units import Units
from bayes_stpca.scan.contrasts import Contrast

_NEGLIGIBLE = 1e-9


class Estimates(NamedTuple):
    """Of C contrasts for m responses. What the design cannot give is NaN."""

    difference: np.ndarray  # (C, m)
    error: np.ndarray  # (C, m)
    freedom: np.ndarray  # (C, 1) or (C, m)


@dataclass(frozen=True, eq=False)
class Sandwich:
    """C contrasts of one design with U rows. Its arrays are for the rows after their weighting."""

    roots: np.ndarray  # (U,) the roots of the rows' weights.
    basis: np.ndarray  # (U, p) orthonormal, of the design.
    weights: np.ndarray  # (C, U) w; NaN for a contrast that is not estimable.
    adjusted: np.ndarray  # (C, U) u.
    borrowed: np.ndarray  # (C,) the part of ‖w‖² on rows that leave no residual of their own.
    members: scipy.sparse.csr_array | None  # (G, U) the units' rows; None if each has one.
    freedom: np.ndarray  # (C,)

    @classmethod
    def of(
        cls,
        units: Units,
        contrasts: list[Contrast],
        *,
        covariates: np.ndarray | None = None,
        variances: np.ndarray | None = None,
        rows: np.ndarray | slice = slice(None),
    ) -> "Sandwich":
        """On a term and its covariates, and any further (U, k) `covariates`.

        `variances` are the rows' relative ones, and `rows` takes only some.
        """
        blocks = [units.columns, units.covariates]
        if covariates is not None:
            blocks.append(covariates)
        design = np.hstack(blocks)[rows]
        wanted = np.zeros((len(contrasts), design.shape[1]))
        wanted[:, : units.columns.shape[1]] = [each.on_columns(units.term) for each in contrasts]
        roots = np.ones(len(design)) if variances is None else variances[rows] ** -0.5

        basis, sizes, axes = np.linalg.svd(roots[:, None] * design, full_matrices=False)
        rank = int(np.sum(sizes > _NEGLIGIBLE * sizes.max(initial=0)))
        basis = basis[:, :rank]
        along = wanted @ axes[:rank].T
        weights = along / sizes[:rank] @ basis.T
        is_estimable = np.sum(along**2, axis=1) > (1 - _NEGLIGIBLE) * np.sum(wanted**2, axis=1)
        weights[~is_estimable] = np.nan

        unit = np.unique(units.unit[rows], return_inverse=True)[1]
        members = None
        if unit.max(initial=-1) + 1 < len(unit):
            members = scipy.sparse.csr_array((np.ones(len(unit)), (unit, np.arange(len(unit)))))
        adjusted, borrowed = _adjusted(weights, basis, members)
        freedom = _freedom(adjusted, borrowed, basis, members)
        return cls(roots, basis, weights, adjusted, borrowed, members, freedom)

    @property
    def variance(self) -> np.ndarray:
        """(C,) v = ‖w‖², each estimate's variance if the rows had unit variance."""
        return np.sum(self.weights**2, axis=1)

    def estimate(self, values: np.ndarray) -> Estimates:
        """For (U, m) responses."""
        values = self.roots[:, None] * values
        along = self.basis.T @ values
        residuals = self.basis @ along
        np.subtract(values, residuals, out=residuals)
        squares = residuals**2
        if self.members is None:
            variance = self.adjusted**2 @ squares
        else:
            by_unit = ((self.members * each) @ residuals for each in self.adjusted)
            variance = np.array([np.sum(sums**2, axis=0) for sums in by_unit])
        spare = len(self.basis) - self.basis.shape[1]
        if not spare:
            variance[:] = np.nan
        elif self.borrowed.any():
            variance += self.borrowed[:, None] * squares.sum(0) / spare
        # A response that the design fits exactly would have only rounding errors left.
        floor = _NEGLIGIBLE**2 * np.einsum("pm,pm->m", along, along)
        error = np.sqrt(variance + floor + np.finfo(float).tiny)
        return Estimates(self.weights @ self.basis @ along, error, self.freedom[:, None])


def _adjusted(
    weights: np.ndarray, basis: np.ndarray, members: scipy.sparse.csr_array | None
) -> tuple[np.ndarray, np.ndarray]:
    """(C, U) u, and the (C,) squared weight where M_gg is singular.

    That happens for a level with a single unit, which then borrows the pooled variance.
    """
    if members is None:
        room = 1 - np.sum(basis**2, axis=1)
        has_room = room > _NEGLIGIBLE
        adjusted = weights * has_room / np.sqrt(room.clip(_NEGLIGIBLE))
        return adjusted, weights**2 @ ~has_room
    adjusted = np.empty_like(weights)
    borrowed = np.zeros(len(weights))
    for rows in np.split(members.indices, members.indptr[1:-1]):
        room, axes = np.linalg.eigh(np.eye(len(rows)) - basis[rows] @ basis[rows].T)
        has_room = room > _NEGLIGIBLE
        along = weights[:, rows] @ axes
        adjusted[:, rows] = along * has_room / np.sqrt(room.clip(_NEGLIGIBLE)) @ axes.T
        borrowed += along**2 @ ~has_room
    return adjusted, np.where(borrowed < _NEGLIGIBLE * np.sum(weights**2, axis=1), 0.0, borrowed)


def _freedom(
    adjusted: np.ndarray,
    borrowed: np.ndarray,
    basis: np.ndarray,
    members: scipy.sparse.csr_array | None,
) -> np.ndarray:
    """(C,) degrees of freedom, from B = diag(‖u_g‖²) − FFᵀ with F_g = basis_gᵀu_g.

    A borrowed variance says nothing of its own level's spread, so it counts as one degree.
    """
    if len(basis) == basis.shape[1]:
        return np.full(len(adjusted), np.nan)
    freedom = np.empty(len(adjusted))
    for i, each in enumerate(adjusted):
        lengths = each**2
        inside = each[:, None] * basis
        if members is not None:
            lengths = members @ lengths
            inside = members @ inside
        leverage = np.sum(inside**2, axis=1)
        trace = lengths.sum() - leverage.sum() + borrowed[i]
        squares = lengths @ (lengths - 2 * leverage) + np.sum((inside.T @ inside) ** 2)
        freedom[i] = trace**2 / (squares + borrowed[i] ** 2)
    return freedom
