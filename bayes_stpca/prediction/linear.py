"""The linear algebra that the rules for classes and for numbers share."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

RCOND = 1e-9  # Columns of a design that are nearer than this to dependent count as dependent.


class LinearRules(NamedTuple):
    """L linear rules, one for each penalty, from r columns to c outputs."""

    weights: np.ndarray  # (L, r, c)
    offsets: np.ndarray  # (L, c)
    adjustment: np.ndarray  # (p, r) what the adjusted columns add to the others.

    def outputs(self, columns: np.ndarray, adjusted: np.ndarray) -> np.ndarray:
        """(L, m, c) for m samples' (m, r) columns and (m, p) adjusted columns."""
        return (columns - adjusted @ self.adjustment) @ self.weights + self.offsets[:, None]


def shrunk_solutions(
    rows: np.ndarray, freedom: int, targets: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """The (L, r, c) solutions (RᵀR + λI)⁻¹T, for (n, r) rows R and (r, c) targets T.

    Each λ is a penalty times the mean of the eigenvalues of RᵀR that can differ from zero, of which
    the rows' degrees of `freedom` allow no more. With more columns than rows it needs only n × n
    matrices: if RRᵀ = U diag(s) Uᵀ, the solution is (T − RᵀU diag(1 / (s + λ)) UᵀRT) / λ.
    """
    n, r = rows.shape
    is_wide = r > n
    sizes, axes = np.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    # The views have unit scale, so this floor is only reached by rows that do not vary.
    typical = max(sizes.sum() / max(min(freedom, r), 1), 1e-12)
    shifts = (penalties * typical)[:, None, None]
    along = axes.T @ (rows @ targets if is_wide else targets)
    solved = axes @ (along / (sizes.clip(0)[:, None] + shifts))
    return (targets - rows.T @ solved) / shifts if is_wide else solved


def adjustment(columns: np.ndarray, adjusted: np.ndarray, design: np.ndarray) -> np.ndarray:
    """The (p, r) coefficients of the adjusted columns, in a regression on them and the design.

    With the design beside them they take no part of what is to be predicted, even where they go
    with it.
    """
    if not adjusted.shape[1]:
        return np.zeros((0, columns.shape[1]))
    basis = scipy.linalg.orth(design, RCOND)
    outside = adjusted - basis @ (basis.T @ adjusted)
    return scipy.linalg.pinv(outside, atol=RCOND * np.abs(adjusted).max()) @ columns


def in_fewest_columns(columns: np.ndarray) -> np.ndarray:
    """At most n columns in which n samples have the same inner products, and so the same rules."""
    n, r = columns.shape
    if r <= n:
        return columns
    sizes, axes = np.linalg.eigh(columns @ columns.T)
    return axes * np.sqrt(sizes.clip(0))


def explained(
    columns: np.ndarray, design: np.ndarray, adjusted: np.ndarray, used: np.ndarray
) -> np.ndarray:
    """The (r,) partial R² of the design in each of (n, r) standardised columns.

    It is given the mean and the adjusted columns, and among the samples at the positions `used`.
    """
    nuisance = np.column_stack([np.ones(len(used)), adjusted[used]])
    is_used = np.zeros(len(columns))
    is_used[used] = 1

    def fitted_squares(regressors: np.ndarray) -> np.ndarray:
        basis = scipy.linalg.orth(regressors, RCOND)
        padded = np.zeros((len(columns), basis.shape[1]))  # Saves a copy of the columns.
        padded[used] = basis
        return ((padded.T @ columns) ** 2).sum(0)

    by_nuisance = fitted_squares(nuisance)
    gain = fitted_squares(np.hstack([nuisance, design[used]])) - by_nuisance
    total = np.einsum("i,ij,ij->j", is_used, columns, columns) - by_nuisance
    return gain / (total.clip(0) + RCOND * len(used))
