"""StPCA's definition."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

from bayes_stpca._errors import InputError, require_choice
from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.kernels import Kernel, Matern
from bayes_stpca.models.noise import Noise
from bayes_stpca.models.priors import Prior
from bayes_stpca.models.stpca.loadings import GaussianLoadings


@dataclass(frozen=True, eq=False, repr=False)
class KernelModel(Model):
    """A model whose loadings have a kernel."""

    kernel: Kernel = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kernel is None:
            self._set("kernel", Matern())
        each = [self.kernel]
        if self.by and isinstance(self.kernel, Mapping) and self.kernel:
            self._set("kernel", {str(label): kernel for label, kernel in self.kernel.items()})
            each = list(self.kernel.values())
        if not all(isinstance(kernel, Kernel) for kernel in each):
            raise InputError(f"kernel must be such as kernels.Matern(), not {self.kernel!r}.")


@dataclass(frozen=True, eq=False, repr=False)
class StPCA(KernelModel):
    """Structured PCA: each column of the loadings is N(0, K) a priori.

    With only the first five arguments it is the published model. A hyper-parameter takes a number
    (fixed), a NumPyro distribution (its prior), or nothing (a default prior scaled to the data).

    Parameters
    ----------
    n_components
        The number of components, k. Zero is pure noise.
    kernel
        From `bayes_stpca.kernels`; Matérn 3/2 by default. `Independent()` gives PPCA.
    noise_variance
        The variance of the white noise. `"jeffreys"` is the improper prior of the block variant.
    center
        Whether the data have an unknown mean, which is integrated out under a flat prior.
    scale
        Divide each feature by its sd (`"feature"`), by the square root of that (`"pareto"`), by the
        sd of its noise under a pilot fit (`"noise"`), or by one sd for each level of the named
        dimension.
    smooth_noise, smooth_noise_variance
        Add noise that has the kernel's correlation and this variance.
    transformation, knee
        Fit `"log"`, `"sqrt"` or `"asinh"` of the data. The last is taken of x / `knee`, and the
        knee is chosen from the data unless it is given.
    unequal_components
        Let the components differ in size by more than chance.
    by
        A categorical dimension, such as the sensors, whose levels each get their own variances and
        kernel parameters. Those arguments may then be mappings by level.
    robust, noise_spread
        Give each sample a noise scale of its own, whose logarithm has this sd a priori.
    effects, effect_variance
        Coordinates of the samples, such as "label" or "batch", that shift the scores; and the
        variance of each one's shifts over that of a sample's own scores.
    drift, drift_length
        A date or number along which the scores change smoothly, and the length of those changes.
        A date is measured in days.
    adjust
        Coordinates whose offset or slope is free at every feature, and so is removed from the data.

    Raises
    ------
    InputError
        If an argument is not valid, or has no effect without another.

    Examples
    --------
    >>> from bayes_stpca import StPCA
    >>> StPCA(3, robust=True, effects=["label", "batch"]).effects
    ('label', 'batch')
    """

    _: KW_ONLY
    smooth_noise: bool = False
    smooth_noise_variance: Prior | Mapping[str, Prior] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("smooth_noise", self.smooth_noise, (True, False))
        self._check_prior("smooth_noise_variance", needs="smooth_noise", labels=bool(self.by))

    @property
    def loading_prior(self) -> GaussianLoadings:
        return GaussianLoadings(
            self.n_components, self.kernel, self.noise.levels, self.smooth_noise
        )

    @property
    def noise(self) -> Noise:
        if not self.smooth_noise:
            return super().noise
        return replace(
            super().noise, kernel=self.kernel, smooth_variance=self.smooth_noise_variance
        )

    def resolve(self, observations: Observations) -> Self:
        model = super().resolve(observations)
        model.noise.require_correlation()
        return model
