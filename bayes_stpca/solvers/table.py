"""h(τ) and G(τ) on Chebyshev nodes, so that a gradient never touches the d features.

Across a window, the matrices G span only a few dimensions. The table keeps a basis of them, and
interpolates its coefficients. The scores' directions lie near the first few axes, so G's first rows
need a large basis, and the rest of it, which is most, a small one. With many rows, the bases serve
only the part of the window that each component visits.

A wide window is cut into tiles along the shape parameters. A gradient reads one tile, so refining
the table does not slow the sampler, and a region where R is ill-conditioned spoils no other.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from numpy.polynomial.chebyshev import chebpts1, chebvander

from bayes_stpca._arrays import Array, Namespace
from bayes_stpca._errors import InputError
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import parallel_map
from bayes_stpca.solvers.base import Forms, Solver

# Up to this many rows, tables are padded, so that one compilation serves all data of a shape.
# Beyond it the padding would cost more than a compilation. Few features leave a wide posterior.
_PADDED_ROWS = 40
_FEW_FEATURES = 300
_TILE_NODES = {0: 1, 1: 28, 2: 9, 3: 5}  # Along each axis, by the number of shape parameters.
# Picking a tile costs as much as reading it, so only wide posteriors of one parameter start tiled.
_SMALL_TILE_NODES = 11
_FIRST_TILES = 6
_PADDED_TILES = 16
_MOST_TAU_NODES = 56
_USUAL_TAU_NODES = 28
_MANY_FEATURES = 30_000
_PADDED_RANK = 56
_SPARE_RANK = 3
_RANK_TOLERANCE = 3e-3  # In units of the noise variance; the error in nats is smaller.
_SINGLE_PRECISION = 1e5  # Terms below this many tolerances lose nothing in float32.
_LEAST_SPARED = 100_000  # Numbers in float32 that make up for a second set of terms.
_WALL_WIDTH = 0.03  # As a share of the window's half-width.


class Window(NamedTuple):
    """The box that a table covers: the shape parameters, and last `tau_coordinate`."""

    low: np.ndarray
    high: np.ndarray
    nodes: tuple[int, ...]
    tolerance: float = _RANK_TOLERANCE
    most: int = _SMALL_TILE_NODES  # Nodes of a tile, along each shape parameter.

    @classmethod
    def over(cls, low: np.ndarray, high: np.ndarray, d: int = 1) -> "Window":
        """A window with as many nodes as its width is likely to need, with d features."""
        low = np.append(low[:-1], low[-1] if low[-1] > 1 else 0.0)
        *radii, tau_radius = (high - low) / 2
        tile = _TILE_NODES[len(radii)]
        first = tile
        if len(radii) == 1 and d <= _FEW_FEATURES:
            tile = _SMALL_TILE_NODES
            first = _SMALL_TILE_NODES * _FIRST_TILES
        extra = 1.5 * np.log(max(d / _MANY_FEATURES, 1))  # An error in nats grows with d.
        nodes = [min(int((8 + extra + 16 * radius) / len(radii) ** 0.7), first) for radius in radii]
        # Poles lie π off the real axis, which fixes the rate of convergence in τ.
        tau_nodes = int(4 + (15 + extra) / np.arcsinh(np.pi / tau_radius))
        return cls(low, high, (*nodes, tau_nodes), most=tile)

    @property
    def tiles(self) -> np.ndarray:
        """How many lie along each axis."""
        return np.array([-(-count // self.most) for count in self.nodes[:-1]] + [1])

    @property
    def tile_nodes(self) -> np.ndarray:
        """A tile's nodes along each axis."""
        return np.where(self.tiles > 1, self.most, self.nodes)

    def moved(self, low: np.ndarray, high: np.ndarray, d: int = 1) -> "Window":
        """Another box, which keeps any refinement that this one needed."""
        fresh = self.over(low, high, d)
        if self.tolerance == fresh.tolerance:
            return fresh
        nodes = (*map(max, self.nodes[:-1], fresh.nodes[:-1]), fresh.nodes[-1])
        return fresh._replace(nodes=nodes, tolerance=self.tolerance)


def tau_coordinate(tau: Array, d: Array, xp: Namespace = np) -> Array:
    """Like log τ where τ matters, but with τ = 0 at its lower end, so that no edge lies there."""
    return xp.log1p(tau * d)


class _Expansions(NamedTuple):
    """Some of G's basis, in one precision. Reading a large table is most of a gradient's time."""

    # (tiles, *nodes, columns): of h, of tr G or its parts by sample, and of G in the two bases.
    coefficients: Array
    edge: Array  # (rank, k, n): G's first rows, with what lies below the diagonal moved above it.
    bulk: Array  # (rank, n − k, n − k)

    @property
    def columns(self) -> np.ndarray:
        """How many of the coefficients' columns are for h and the trace, the edge, and the bulk."""
        ranks = len(self.edge), len(self.bulk)
        return np.array([self.coefficients.shape[-1] - sum(ranks), *ranks])

    def at(
        self, tile: jax.Array, within: jax.Array, *arguments: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """By τ: h with the trace or its parts, and uᵀGu. It takes a place in a tile."""
        by_tau, directions = (a.astype(self.edge.dtype) for a in arguments)
        coefficients = self.coefficients[tile if len(self.coefficients) > 1 else 0]
        values = by_tau @ _at_shape(coefficients, within)
        # The bulk is symmetric, so one product with it gives both the value and the gradient.
        first, rest = jnp.split(directions, [self.edge.shape[1]])
        fixed = jax.lax.stop_gradient(rest)
        scalars = self.columns[0]
        in_edge = (jnp.tensordot(self.edge, directions, 1) * first).sum(1)
        in_bulk = (jnp.tensordot(self.bulk, fixed, 1) * (2 * rest - fixed)).sum(1)
        quadratic = values[:, scalars:] @ jnp.concatenate([in_edge, in_bulk])
        return values[:, :scalars], quadratic

    def padded(self, nodes: np.ndarray, columns: np.ndarray) -> "_Expansions":
        """With zeros up to so many (tiles, *nodes) and `columns`."""
        parts = np.split(self.coefficients, self.columns.cumsum()[:-1], axis=-1)
        parts = [_pad(part, (*nodes, count)) for part, count in zip(parts, columns, strict=True)]
        bases = (
            _pad(b, (rank, *b.shape[1:])) for b, rank in zip(self[1:], columns[1:], strict=True)
        )
        return _Expansions(np.concatenate(parts, -1), *bases)


class FormsTable(NamedTuple):
    """An interpolant of `Forms` over a window."""

    low: Array
    high: Array
    d: Array
    tiles: Array  # How many lie along each shape parameter.
    strides: Array  # Of the same, in the flat list of tiles.
    terms: tuple[_Expansions, ...]

    def forms(
        self, shape: jax.Array, taus: jax.Array, directions: jax.Array, weights: jax.Array
    ) -> Forms:
        """Interpolate. Outside the window nothing is extrapolated, and a penalty pushes back."""
        centre = (self.high + self.low) / 2
        radius = (self.high - self.low) / 2
        shape_units = (shape - centre[:-1]) / radius[:-1]
        tau_units = (tau_coordinate(taus, self.d, jnp) - centre[-1]) / radius[-1]
        tile, within = _in_tile(shape_units, self.tiles, jnp)
        by_tau = _chebyshev(tau_units, self.terms[0].coefficients.shape[-2])
        flat = (tile @ self.strides).astype(int)
        parts = [part.at(flat, within, by_tau, directions) for part in self.terms]
        scalars = parts[0][0]  # Only the first has h and the trace.
        quadratic = reduce(jnp.add, [quadratic for _, quadratic in parts])

        excess = jnp.maximum(jnp.abs(jnp.concatenate([shape_units, tau_units])) - 1, 0)
        outside = 0.5 * jnp.sum((excess / _WALL_WIDTH) ** 2)
        rest = (scalars[:, 1:] * weights).sum(1) - quadratic.sum(1)
        forms = Forms.of(scalars[:, 0], rest, quadratic, self.terms[0].edge.shape[1])
        return forms._replace(outside=outside)


def tabulate(
    solver_at: Callable[[np.ndarray], Solver],
    rows: np.ndarray,
    window: Window,
    directions: np.ndarray,
    noise_variance: float,
    progress: Progress,
    places: np.ndarray | None = None,
    *,
    k: int,
    lift: np.ndarray | None = None,
) -> tuple[FormsTable, np.ndarray]:
    """Build a table, and estimate its relative error along each axis of the window.

    The (S, n, k or more) `directions` are typical ones: the basis need not be exact in entries that
    no direction visits. Nor need it be far from `places`, if given: (S, T, axes) points of the
    window, for each direction's own τ and then for any that all share. With an (N, n) `lift`, the
    trace is kept as the N diagonal entries of lift·G·liftᵀ, so samples can be weighted.
    """
    n, d = rows.shape
    upper = np.triu_indices(len(rows))
    reaches = np.clip(2 * np.sqrt(np.mean(directions**2, 0)), 1e-6, 1)
    reach = reaches.max(1, initial=1e-6)
    weight = np.outer(reach, reach)[upper] / noise_variance
    cut = np.sum(upper[0] < k)
    values = _at_nodes(solver_at, rows, window, weight, lift, progress)
    scalars, values = np.split(values, [values.shape[1] - len(weight)], axis=1)
    least = _PADDED_RANK if n <= _PADDED_ROWS else 1
    # A sample of places needs a margin, which all the nodes do not.
    tolerance = window.tolerance if places is None else window.tolerance / 3
    compress = partial(_compress, least=least, tolerance=tolerance)
    at_edge = None
    at_bulk = None
    if places is not None:
        at_edge = _interpolation(window, places)
        shares = np.ones((places.shape[1], 1))
        shares[:k, 0] = ((reaches / reach[:, None])[k:, :k] ** 2).max(0)
        at_bulk = shares * at_edge
    edge_loads, packed_edge = compress(values[:, :cut], at_edge)
    bulk_loads, packed_bulk = compress(values[:, cut:], at_bulk)
    edge = np.zeros((len(packed_edge), k, n))
    bulk = np.zeros((len(packed_bulk), n - k, n - k))
    row = upper[0][:cut]
    column = upper[1][:cut]
    edge[:, row, column] = packed_edge / weight[:cut] * np.where(row == column, 1, 2)
    row, column = np.triu_indices(n - k)
    bulk[:, row, column] = packed_bulk / weight[cut:]
    bulk[:, column, row] = bulk[:, row, column]

    loads = np.column_stack([scalars, edge_loads, bulk_loads])
    tiles = window.tiles
    nodes = window.tile_nodes
    axes = len(window.nodes)
    by_tile = loads.reshape(*np.column_stack([tiles, nodes]).ravel(), -1)
    by_tile = np.moveaxis(by_tile, range(0, 2 * axes, 2), range(axes))
    coefficients = by_tile.reshape(tiles.prod(), *nodes, -1)
    for axis, count in enumerate(nodes, 1):
        coefficients = np.moveaxis(
            np.tensordot(_to_series(count), coefficients, (1, axis)), 0, axis
        )
    last = np.delete(np.abs(coefficients), range(1, scalars.shape[1]), axis=-1)
    tails = np.array([last.take([-2, -1], axis).max() for axis in range(1, axes + 1)])

    terms = _Expansions(coefficients, edge, bulk)
    is_small = np.abs(loads[:, scalars.shape[1] :]).max(0) < _SINGLE_PRECISION * window.tolerance
    parts = (
        (_padded(terms, window, d),)
        if n <= _PADDED_ROWS
        else _by_precision(terms, is_small, noise_variance)
    )
    strides = tiles.prod() / tiles.cumprod()
    return FormsTable(
        window.low, window.high, np.float64(d), 1.0 * tiles[:-1], strides[:-1], parts
    ), tails


def stacked(tables: Sequence[FormsTable]) -> FormsTable:
    """Tables of the same rows along a new first axis, padded with zeros to one size."""
    terms = []
    for i in range(max(len(table.terms) for table in tables)):
        by_table = [
            table.terms[i] if i < len(table.terms) else _no_terms(table) for table in tables
        ]
        nodes = np.max([part.coefficients.shape[:-1] for part in by_table], axis=0)
        columns = np.max([part.columns for part in by_table], axis=0)
        terms.append([part.padded(nodes, columns) for part in by_table])
    alike = [
        t._replace(terms=by_table)
        for t, by_table in zip(tables, zip(*terms, strict=True), strict=True)
    ]
    return jax.tree.map(lambda *arrays: np.stack(arrays), *alike)


def padded_like(table: FormsTable, model: FormsTable) -> FormsTable:
    """Padded to the size of a table of similar data, with room for somewhat higher ranks."""
    terms = (*model.terms, _no_terms(model))[: 1 + (model.terms[0].edge.shape[-1] > _PADDED_ROWS)]
    room = np.array([0, _SPARE_RANK, _SPARE_RANK]) if len(terms) > 1 else 0
    roomy = (
        part.padded(np.array(part.coefficients.shape[:-1]), part.columns + room) for part in terms
    )
    return jax.tree.map(lambda both: both[0], stacked([table, model._replace(terms=tuple(roomy))]))


def _no_terms(table: FormsTable) -> _Expansions:
    """In single precision, for a table that keeps all of its own in double."""
    coefficients, edge, bulk = table.terms[0]
    empty = coefficients[..., :0], edge[:0], bulk[:0]
    return _Expansions(*(array.astype(np.float32) for array in empty))


def _pad(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    return np.pad(array, [(0, new - old) for new, old in zip(shape, array.shape, strict=True)])


def _in_tile(units: Array, tiles: Array, xp: Namespace = np) -> tuple[Array, Array]:
    """The tile along each axis and the place within it, where both window and tile span ±1."""
    along = (units + 1) / 2 * tiles
    tile = xp.clip(xp.floor(along), 0, tiles - 1)
    return tile, 2 * (along - tile) - 1


def _to_series(count: int) -> np.ndarray:
    """The matrix that takes values at the nodes to Chebyshev coefficients."""
    nodes = chebpts1(count)
    return np.linalg.inv(chebvander(nodes, count - 1))


def _interpolation(window: Window, places: np.ndarray) -> np.ndarray:
    """The (..., nodes) weights that give a value at (..., axes) places."""
    units = np.clip(2 * (places - window.low) / (window.high - window.low) - 1, -1, 1)
    weights = np.ones((*places.shape[:-1], 1))
    tile, within = _in_tile(units, window.tiles)
    for axis, count in enumerate(window.tile_nodes):
        along = chebvander(within[..., axis], count - 1) @ _to_series(count)
        is_in_tile = tile[..., axis, None] == np.arange(window.tiles[axis])
        along = (is_in_tile[..., None] * along[..., None, :]).reshape(*places.shape[:-1], -1)
        weights = (weights[..., None] * along[..., None, :]).reshape(*places.shape[:-1], -1)
    return weights


def _at_nodes(
    solver_at: Callable[[np.ndarray], Solver],
    rows: np.ndarray,
    window: Window,
    weight: np.ndarray,
    lift: np.ndarray | None,
    progress: Progress,
) -> np.ndarray:
    """By node: h, tr G, and G's weighted upper triangle."""
    *shapes, tau_nodes = (
        low + (high - low) / tiles * np.add.outer(range(tiles), (chebpts1(count) + 1) / 2).ravel()
        for low, high, tiles, count in zip(
            *window[:2], window.tiles, window.tile_nodes, strict=True
        )
    )
    upper = np.triu_indices(len(rows))

    def at_shape(shape: tuple[float, ...]) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            h, g = solver_at(np.array(shape)).forms(rows, np.expm1(tau_nodes) / rows.shape[1])
        trace = np.einsum("tii->t", g) if lift is None else (lift @ g * lift).sum(-1)
        return np.column_stack([h, trace, g[:, *upper] * weight])

    columns = 1 + (1 if lift is None else len(lift)) + len(weight)
    values = np.empty((np.prod(window.tiles * window.tile_nodes), columns))
    progress.stage("Tabulating the likelihood", len(values) // len(tau_nodes))
    for i, at_taus in enumerate(parallel_map(at_shape, itertools.product(*shapes))):
        values[i * len(at_taus) : (i + 1) * len(at_taus)] = at_taus
        progress.advance()
    if not np.isfinite(values).all():
        raise InputError(
            "The kernel's correlation matrix is not positive semi-definite at these locations: "
            "use another function, or laplace(variant='block') with a large enough nugget."
        )
    return values


def _padded(terms: _Expansions, window: Window, d: int) -> _Expansions:
    tiles, *shape_nodes, tau_nodes, columns = terms.coefficients.shape
    is_wide = d <= _FEW_FEATURES and len(shape_nodes) < 2
    least_tau_nodes = _MOST_TAU_NODES if is_wide else _USUAL_TAU_NODES
    sizes = (
        _rounded_up(tiles, _PADDED_TILES if window.most == _SMALL_TILE_NODES else 1),
        *[window.most] * len(shape_nodes),
        max(_rounded_up(tau_nodes, least_tau_nodes // 2), least_tau_nodes),
        columns,
    )
    return terms._replace(coefficients=_pad(terms.coefficients, sizes))


def _rounded_up(count: int, step: int) -> int:
    return -(-count // step) * step


def _by_precision(
    terms: _Expansions, is_small: np.ndarray, noise_variance: float
) -> tuple[_Expansions, ...]:
    def chosen(mask: np.ndarray, has_scalars: bool) -> _Expansions:
        coefficients = terms.coefficients[..., np.append([has_scalars] * terms.columns[0], mask)]
        in_edge, in_bulk = np.split(mask, [len(terms.edge)])
        return _Expansions(coefficients, terms.edge[in_edge], terms.bulk[in_bulk])

    spared = is_small.sum() * terms.edge.shape[-1] ** 2
    if spared < _LEAST_SPARED or not 1e-20 < noise_variance < 1e15:  # Or float32 lacks the range.
        return (terms,)
    return chosen(~is_small, True), _Expansions(
        *(a.astype(np.float32) for a in chosen(is_small, False))
    )


def _compress(
    values: np.ndarray, mixtures: np.ndarray | None, least: int, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """values ≈ loads @ basis, by Gram-Schmidt on whichever row is furthest from the span so far.

    With `mixtures`, only those combinations of the rows need be close. The rank is padded to a
    multiple of `least`.
    """
    residuals = values.copy() if mixtures is None else mixtures.reshape(-1, len(values)) @ values
    floor = max(tolerance, 1e-14 * np.linalg.norm(values[0]))
    basis = []
    for _ in range(min(*values.shape, len(residuals))):
        norms = np.sqrt(np.einsum("ij,ij->i", residuals, residuals))
        if norms.max() < floor:
            break
        basis.append(residuals[norms.argmax()] / norms.max())
        along = residuals @ basis[-1]
        scipy.linalg.blas.dger(-1.0, basis[-1], along, a=residuals.T, overwrite_a=True)
    # Rounding leaves late vectors a little skew to early ones, whose loads are huge.
    axes = np.linalg.qr(np.reshape(basis, (len(basis), values.shape[1])).T)[0].T
    rank = min(_rounded_up(max(len(axes), 1), least), values.shape[1])
    axes = np.pad(axes, ((0, rank - len(axes)), (0, 0)))
    return values @ axes.T, axes


def _at_shape(coefficients: jax.Array, within: jax.Array) -> jax.Array:
    """Sum a tile's series along its shape parameters, which are its first axes.

    The slopes are carried forward. Going back would need a matrix times a vector, which JAX 0.12
    runs ten times slower than a vector times a matrix.
    """
    fixed = jax.lax.stop_gradient(within)
    parts = [coefficients]
    for at, count in zip(fixed, coefficients.shape, strict=False):
        weights, slopes = jax.jvp(partial(_chebyshev, count=count), (at,), (jnp.ones_like(at),))
        pairs = [*((weights, part) for part in parts), (slopes, parts[0])]
        parts = [vector.astype(part.dtype) @ part.reshape(count, -1) for vector, part in pairs]
    moved = (within - fixed).astype(coefficients.dtype)
    total = sum((step * slope for step, slope in zip(moved, parts[1:], strict=True)), parts[0])
    return total.reshape(coefficients.shape[-2:])


def _chebyshev(units: jax.Array, count: int) -> jax.Array:
    angle = jnp.arccos(jnp.clip(units, -1 + 1e-15, 1 - 1e-15))
    return jnp.cos(angle[..., None] * np.arange(count))
