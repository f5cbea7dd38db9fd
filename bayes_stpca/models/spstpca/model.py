"""SpStPCA's definition."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from bayes_stpca._errors import InputError
from bayes_stpca.data.observations import Observations
from bayes_stpca.models import priors
from bayes_stpca.models.base import Model
from bayes_stpca.models.kernels import Kernel
from bayes_stpca.models.spstpca.loadings import SparseLoadings
from bayes_stpca.models.stpca.model import KernelModel, StPCA

MAX_COMPONENTS = 12  # The density sums over the 2^k signs of the components.


@dataclass(frozen=True, eq=False, repr=False)
class SparseModel(KernelModel):
    """What `SpStPCA` is once its kernel has a shape: columns ∝ N(0, K)·exp(−‖w‖₁/b) a priori.

    The prior's normaliser depends on the shape, which therefore cannot have a prior. Estimating a
    shape that was left out takes an optimiser, so `targets.spstpca.piloted.SpStPCA` adds that.
    """

    _: KW_ONLY
    l1_scale: priors.Prior = None

    _lacks: ClassVar[tuple[str, ...]] = ("unequal_components", "by", "robust")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_prior("l1_scale")
        if self.n_components > MAX_COMPONENTS:
            raise InputError(f"SpStPCA takes at most {MAX_COMPONENTS} components: use StPCA.")
        for name, value in self.kernel.hyperparameters().items():
            if name != "signal_variance" and value is not None and priors.is_free(value):
                raise InputError(
                    f"SpStPCA cannot take a prior on {name}, as its prior's normaliser depends on "
                    "it: give a number, or leave it out to take it from a StPCA fit."
                )

    @property
    def loading_prior(self) -> SparseLoadings:
        return SparseLoadings(self.dense(), self.l1_scale)

    def dense(self, kernel: Kernel | None = None) -> StPCA:
        """The same model without the L1 term."""
        settings = {name: value for name, value in self.settings().items() if name != "l1_scale"}
        settings["kernel"] = kernel or self.kernel
        return StPCA(**settings)

    def check_size(self, observations: Observations) -> None:
        observations.require_complete("SpStPCA", "use StPCA or GsPPCA, or drop those samples")
        super().check_size(observations)

    def quick_stand_in(self) -> Model:
        return self.dense()._replace(noise_variance=None)

    def describe(self) -> list[str]:
        lines = super().describe()
        is_tied = self.n_components and "nugget" not in self.kernel.hyperparameters()
        if is_tied and self.kernel.nugget_ratio:
            lines.append(f"nugget = {self.kernel.nugget_ratio:.4g} × signal_variance")
        return lines

    def sampled_size(self, n: int, d: int) -> int:
        return super().sampled_size(n, d) + self.n_components * d // 2  # Kept in float32.
