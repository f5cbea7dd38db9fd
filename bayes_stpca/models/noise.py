"""The noise D^½E. Each row of E is white, and perhaps partly smooth, with variances by level."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayes_stpca._arrays import Array
from bayes_stpca._errors import InputError
from bayes_stpca.data.features import Features
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.kernels import Independent, Kernel
from bayes_stpca.models.levels import Level, Levels
from bayes_stpca.models.parts import Part, Values, Variable
from bayes_stpca.models.priors import Prior, or_log_normal
from bayes_stpca.models.scales import Scales
from bayes_stpca.solvers.base import Solver
from bayes_stpca.solvers.choice import solver_for

_WHITE = "noise_variance"
_SMOOTH = "smooth_noise_variance"


class _LevelNoise(NamedTuple):
    """white·I + smooth·R over one level. The variances are scalars, or columns with one a draw."""

    positions: slice | np.ndarray
    white: Array
    smooth: Array
    solvers: Sequence[Solver]  # R: none if the noise is white, one for all, or one a draw.

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        if not self.solvers:
            return np.sqrt(self.white) * rng.standard_normal(shape)
        if len(distinct := dict.fromkeys(self.solvers)) == 1:
            return self.solvers[0].draw_sum(rng, self.smooth, self.white, shape)
        rows = np.empty(shape)
        smooth, white, _ = np.broadcast_arrays(self.smooth, self.white, np.ones((shape[0], 1)))
        for solver in distinct:
            at = np.array([each is solver for each in self.solvers])
            rows[at] = solver.draw_sum(rng, smooth[at], white[at], rows[at].shape)
        return rows


class Covariance(NamedTuple):
    """Of a row of E, at one draw or at each of a batch."""

    blocks: list[_LevelNoise]

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Rows of E."""
        if len(self.blocks) == 1:
            return self.blocks[0].draw(rng, shape)
        rows = np.empty(shape)
        for block in self.blocks:
            rows[:, block.positions] = block.draw(rng, rows[:, block.positions].shape)
        return rows

    def precision(self, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """The rows times one draw's inverse covariance, and its log determinant."""
        solve, logdet = self.factorised(rows.shape[1])
        return solve(rows), logdet

    def factorised(self, d: int) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
        """The same as a function, for many products."""
        parts = [
            b.solvers[0].shifted(b.smooth / b.white) if b.solvers else None for b in self.blocks
        ]
        logdet = sum(part.logdet for part in parts if part) + sum(
            np.arange(d)[block.positions].size * np.log(block.white) for block in self.blocks
        )

        def solve(rows: np.ndarray) -> np.ndarray:
            solved = np.empty(rows.shape)
            for block, part in zip(self.blocks, parts, strict=True):
                scaled = rows[:, block.positions] / block.white
                solved[:, block.positions] = part.solve(scaled) if part else scaled
            return solved

        return solve, logdet

    @property
    def is_white(self) -> bool:
        """Whether it is diagonal."""
        return not self.blocks[0].solvers

    def variances(self, d: int) -> np.ndarray:
        """(d,) diagonal, at one draw."""
        diagonal = np.empty(d)
        for block in self.blocks:
            diagonal[block.positions] = block.white + block.smooth
        return diagonal


@dataclass(frozen=True)
class Noise(Part):
    """The noise of a model. Its `scales` say how samples differ."""

    variance: Prior | Mapping[str, Prior]
    scales: Scales
    levels: Levels = Levels()  # noqa: RUF009
    kernel: Kernel | Mapping[str, Kernel] | None = None  # Of a smooth part, if there is one.
    smooth_variance: Prior | Mapping[str, Prior] = None

    @property
    def is_white(self) -> bool:
        """Whether features have independent noise."""
        return self.kernel is None

    @property
    def is_plain(self) -> bool:
        """Whether it is the published models': white, with one variance for every cell."""
        return self.is_white and self.levels.dim is None and type(self.scales) is Scales

    def variables(self) -> list[Variable]:
        def declare(level: Level) -> list[Variable]:
            return [Variable.scalar(name, level.pick(v)) for name, v in self._arguments.items()]

        return self.levels.variables(declare) + self.scales.variables()

    def defaults(self, observations: Observations) -> dict[str, object]:
        levels = self.levels.seen_in(observations.features)

        def filled(name: str, share: float) -> object:
            given = self._arguments[name]
            return levels.argument(
                lambda level: or_log_normal(
                    level.pick(given), level.variance(observations) / share, 2.0
                )
            )

        shares = {_WHITE: 5, _SMOOTH: 10}
        variances = {name: filled(name, shares[name]) for name in self._arguments}
        return variances | self.scales.defaults(observations)

    def arguments(self, values: Mapping[str, Prior]) -> dict[str, object]:
        def replaced(name: str) -> object:
            given = self._arguments[name]
            return self.levels.argument(
                lambda level: values.get(level.key(name), level.pick(given))
            )

        return {name: replaced(name) for name in self._arguments} | self.scales.arguments(values)

    def require_correlation(self) -> None:
        """Refuse smooth noise whose resolved kernel has no shape to give it."""
        if any(isinstance(level.pick(self.kernel), Independent) for level in self.levels.each):
            raise InputError("Smooth noise needs numeric locations and a kernel with a length.")

    def solver(self, level: Level, values: Values, features: Features) -> Solver:
        """A level's R at one draw."""
        kernel = self._kernel(level)
        sites = level.sites(features)
        shape = level.own(values, kernel.shape_parameters())
        return solver_for(kernel.correlation(shape, sites.names), sites)

    def shape_names(self, level: Level) -> list[str]:
        """The flat names of the hyper-parameters that a level's R depends on."""
        return [level.key(name) for name in self._kernel(level).shape_parameters()]

    def covariance(
        self, values: Values, features: Features, solvers: Sequence[Sequence[Solver]] = ()
    ) -> Covariance:
        """At hyper-parameters that are scalars or (B,). `solvers` has R by level and draw."""
        blocks = []
        count = max(map(np.size, values.values()))
        for i, level in enumerate(self.levels.each):
            variances = level.own(values, self._arguments)
            white, smooth = (
                np.reshape(v, (-1, 1)) if np.ndim(v) else v
                for v in (variances[_WHITE], variances.get(_SMOOTH, 0.0))
            )
            draws = ({k: np.resize(v, count)[j] for k, v in values.items()} for j in range(count))
            if self.is_white:
                correlations: Sequence[Solver] = ()
            else:
                correlations = (
                    solvers[i] if solvers else [self.solver(level, v, features) for v in draws]
                )
            blocks.append(_LevelNoise(level.positions(features), white, smooth, correlations))
        return Covariance(blocks)

    def total_variance(self, values: Values, features: Features) -> Array:
        """Of a row of E, summed over the features."""
        return sum(
            sum(level.own(values, self._arguments).values()) * len(level.sites(features))
            for level in self.levels.each
        )

    def statements(
        self, observations: Observations
    ) -> Callable[[Array, Values], dist.Distribution]:
        """The NumPyro code that gives the distribution of the (n, d) rows about their signal."""
        features = observations.features
        d = len(observations.scale)

        def likelihood(signal: Array, values: Values) -> dist.Distribution:
            scales = self.scales.statements(values, len(observations.data))
            if scales is None and self.is_white and self.levels.dim is None:
                return dist.Normal(signal, jnp.sqrt(values[_WHITE])).to_event(2)
            covariance = jnp.zeros((d, d))
            for level in self.levels.each:
                at = np.arange(d)[level.positions(features)]
                variances = level.own(values, self._arguments)
                kernel = Independent() if self.is_white else self._kernel(level)
                shape = level.own(values, kernel.shape_parameters())
                block = kernel.matrix(
                    shape, level.sites(features), variances.get(_SMOOTH, 0.0), variances[_WHITE]
                )
                covariance = covariance.at[np.ix_(at, at)].set(block)
            if scales is None:
                return dist.MultivariateNormal(signal, covariance).to_event(1)
            contrasts = observations.design.to_rows(np.eye(len(scales)))
            roots = map(jnp.linalg.cholesky, (contrasts * scales @ contrasts.T, covariance))
            return dist.MatrixNormal(signal, *roots)

        return likelihood

    @property
    def _arguments(self) -> dict[str, Prior | Mapping[str, Prior]]:
        if self.is_white:
            return {_WHITE: self.variance}
        return {_WHITE: self.variance, _SMOOTH: self.smooth_variance}

    def _kernel(self, level: Level) -> Kernel:
        kernel = level.pick(self.kernel)
        assert kernel is not None
        return kernel
