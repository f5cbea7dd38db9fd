"""A long vector that depends smoothly on the kernel's shape, at every draw from a few of them."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebval

from bayes_stpca._runtime import checkpoint

_DEPENDENT = 1e-9  # A polynomial that the nodes so far predict this well at every draw adds none.
_MAX_DEGREE = 80


class Interpolant(NamedTuple):
    """Newton's form: the vector at draw b is `weights[b] @ terms`."""

    weights: np.ndarray  # (B, m)
    terms: np.ndarray  # (m, length)


def interpolate(
    shapes: np.ndarray,
    exact_at: Callable[[int], np.ndarray],
    is_close: Callable[[int, np.ndarray, np.ndarray], bool],
    most: int,
) -> Interpolant | None:
    """A polynomial in (B, q) shapes, through as many of the draws as it needs; None past `most`.

    Each new node is the draw where the next polynomial is worst predicted (Leja's order). So it
    also tests the nodes before it, by `is_close(draw, predicted, exact)`.
    """
    shapes = shapes[:, np.ptp(shapes, axis=0) > 0]
    units = 2 * (shapes - shapes.min(0)) / np.ptp(shapes, axis=0) - 1
    passes_needed = 2 * units.shape[1] + 1
    weights = np.empty((len(shapes), most))
    terms = np.empty((most, 0))
    nodes: list[int] = []
    passes = 0
    for polynomial in _polynomials(units):
        used = len(nodes)
        for j, node in enumerate(nodes):
            polynomial -= polynomial[node] * weights[:, j]
        node = int(np.abs(polynomial).argmax())
        if abs(polynomial[node]) < _DEPENDENT:
            if len(np.unique(shapes, axis=0)) == used:
                break
            continue
        if used == most:
            return None
        checkpoint()
        exact = exact_at(node)
        if not used:
            terms = np.empty((most, len(exact)))  # Rows that are never written take no memory.
        predicted = weights[node, :used] @ terms[:used]
        passes = passes + 1 if used and is_close(node, predicted, exact) else 0
        weights[:, used] = polynomial / polynomial[node]
        terms[used] = exact - predicted
        nodes.append(node)
        if passes >= passes_needed or not units.shape[1]:
            break
    else:
        return None
    return Interpolant(weights[:, : len(nodes)], terms[: len(nodes)])


def _polynomials(units: np.ndarray) -> Iterator[np.ndarray]:
    """(B,) products of Chebyshev polynomials of (B, q) values, in rising total degree."""
    count, q = units.shape
    for degree in range(_MAX_DEGREE):
        for axes in itertools.combinations_with_replacement(range(q), degree):
            product = np.ones(count)
            for axis in set(axes):
                product *= chebval(units[:, axis], np.eye(degree + 1)[axes.count(axis)])
            yield product
