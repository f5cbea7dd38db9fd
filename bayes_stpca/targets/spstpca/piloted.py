"""SpStPCA as users meet it: the sparse model, whose kernel takes its shape from a pilot fit."""

from collections.abc import Hashable, Mapping
from typing import Self

from bayes_stpca.data.observations import Observations
from bayes_stpca.models.base import Model
from bayes_stpca.models.spstpca.model import SparseModel
from bayes_stpca.models.stpca.model import StPCA
from bayes_stpca.targets.spstpca import shape

_SAME_SHAPE = (
    "StPCA and SpStPCA are compared at the same fixed kernel shape and nugget ratio, so neither "
    "pays for tuning them."
)
_OWN_SHAPE = "SpStPCA's kernel shape is fixed, so its evidence does not pay for tuning it."


class SpStPCA(SparseModel):
    """Sparse structured PCA: each column of the loadings is ∝ N(0, K)·exp(−‖w‖₁/b) a priori.

    Parameters
    ----------
    n_components, noise_variance, center, scale, transformation, knee
        As for `StPCA`.
    effects, effect_variance, drift, drift_length, adjust
        As for `StPCA`.
    unequal_components, by, robust, noise_spread
        They are refused: only `StPCA` has them all.
    kernel
        Only its `signal_variance` can have a prior. A shape or nugget that is left out comes from
        StPCA's mode for the same data. The nugget keeps a fixed ratio to the signal variance: if
        that has a prior, a given nugget holds at the prior's median.
    l1_scale
        b. The smaller it is, the sparser the loadings.

    Raises
    ------
    InputError
        If an argument is not valid, or the kernel's shape has a prior.

    Examples
    --------
    >>> from bayes_stpca import SpStPCA, kernels
    >>> SpStPCA(2, kernels.Matern(length=3.0), l1_scale=0.5).l1_scale
    0.5
    """

    def resolve(self, observations: Observations) -> Self:
        shaped = self
        if self.n_components:
            shaped = self._replace(kernel=shape.fixed(self.dense(), observations))
        return super(SpStPCA, shaped).resolve(observations)

    def comparable(
        self, models: Mapping[Hashable, Model], observations: Observations
    ) -> tuple[dict[Hashable, Model], str]:
        if not self.n_components:
            return {}, ""
        family = shape.shared(self.dense(), models, observations)
        has_dense = any(isinstance(model, StPCA) for model in family.values())
        return family, _SAME_SHAPE if has_dense else _OWN_SHAPE
