"""What the three models share: X = 1μᵀ + VWᵀ + noise, composed of three parts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Self

import numpy as np
import numpyro
import xarray as xr

from bayes_stpca._arrays import Array, Data
from bayes_stpca._errors import InputError, require_choice, require_count
from bayes_stpca._runtime import numerics
from bayes_stpca.data import transformation
from bayes_stpca.data.anomalies import anomalies
from bayes_stpca.data.features import Features, labelled
from bayes_stpca.data.observations import Observations
from bayes_stpca.models import priors
from bayes_stpca.models.audit import require_honourable
from bayes_stpca.models.distributions import as_written
from bayes_stpca.models.effects import Effects
from bayes_stpca.models.levels import Levels
from bayes_stpca.models.noise import Noise
from bayes_stpca.models.parts import LoadingPrior, Part, Variable
from bayes_stpca.models.priors import Prior
from bayes_stpca.models.scales import LogNormalScales, Scales
from bayes_stpca.models.scores import ScorePrior
from bayes_stpca.models.specification import Specification, distributions_in, switch

MAX_SAMPLES = 20_000
MAX_SMALLER_SIDE = 1500


@dataclass(frozen=True, eq=False, repr=False)
class Model(Specification, ABC):
    """The base of `StPCA`, `SpStPCA` and `GsPPCA`, for type hints. `StPCA` lists the arguments.

    A model's arguments make three parts: `loading_prior`, `noise` and `score_prior`. A subclass
    gives the first. How it is fitted is said apart, by registering with `targets.build.targets_of`.

    Examples
    --------
    >>> import bayes_stpca as bs
    >>> isinstance(bs.GsPPCA(2), bs.Model)
    True
    """

    n_components: int
    _: KW_ONLY
    noise_variance: Prior | Mapping[str, Prior] = None
    center: bool = True
    scale: str | None = None
    transformation: str | None = None
    knee: float | None = None
    unequal_components: bool = switch(False)
    by: str | None = None
    robust: bool = switch(False)
    noise_spread: Prior = None
    effects: tuple[str, ...] = switch(())
    effect_variance: Prior | Mapping[str, Prior] = None
    drift: str | None = None
    drift_length: Prior = None
    adjust: tuple[str, ...] = switch(())

    _lacks: ClassVar[tuple[str, ...]] = ()  # The options that this model refuses.

    def __post_init__(self) -> None:
        self._set("n_components", require_count("n_components", self.n_components, minimum=0))
        for name in ("center", "unequal_components", "robust"):
            require_choice(name, getattr(self, name), (True, False))
        require_choice("transformation", self.transformation, (None, *transformation.NAMES))
        for name in self._lacks:
            if getattr(self, name):
                raise InputError(f"{type(self).__name__} has no option {name}: use StPCA for it.")
        for name in ("by", "drift"):
            if not isinstance(getattr(self, name), str | None):
                raise InputError(f"{name} must be one name, not {getattr(self, name)!r}.")
        self._check_design()
        if not (isinstance(self.noise_variance, str) and self.noise_variance == priors.JEFFREYS):
            self._check_prior("noise_variance", labels=bool(self.by))
        self._check_prior("noise_spread", needs="robust")
        self._check_prior("drift_length", needs="drift")
        self._check_prior("knee")
        if self.knee is not None and (self.transformation != "asinh" or priors.is_free(self.knee)):
            raise InputError(
                "knee is a number, and has an effect only with transformation='asinh'."
            )

    @classmethod
    def has_option(cls, name: str) -> bool:
        """Whether this kind of model takes the argument."""
        needed = "robust" if name == "noise_spread" else name
        return name in cls.__dataclass_fields__ and needed not in cls._lacks

    @property
    @abstractmethod
    def loading_prior(self) -> LoadingPrior:
        """The prior on the loadings."""

    @property
    def noise(self) -> Noise:
        """The noise."""
        scales = LogNormalScales(self.noise_spread) if self.robust else Scales()
        labels = tuple(self.noise_variance) if isinstance(self.noise_variance, Mapping) else ()
        return Noise(self.noise_variance, scales, Levels(self.by, labels))

    @property
    def score_prior(self) -> ScorePrior:
        """The prior on the scores."""
        if not self.n_components:
            return ScorePrior(0, Effects())
        effects = Effects(self.effects, self.effect_variance, self.drift, self.drift_length)
        return ScorePrior(self.n_components, effects, self.unequal_components)

    def numpyro_model(
        self, data: Data, *, locations: Data = None
    ) -> Callable[..., dict[str, Array]]:
        """The plain generative NumPyro function, for `Predictive`, `MCMC` or an extension.

        The function has zero mean, and generates the n rows whose density is the evidence. They are
        `scipy.linalg.helmert(N) @ X`, the N − 1 orthonormal contrasts of the transformed and scaled
        samples; or the samples themselves if `center` is False. With `adjust` they are fewer, and
        orthogonal to those columns too. Masked features are left out, and the rest are flattened.

        Its sites are the free hyper-parameters, `loadings` (d, k), `scores` (n, k), `X` (n, d), and
        any `noise_scale` and `component_covariance`. `loadings` is computed from `white_loadings`,
        with `included` for gsPPCA, or from `columns` for SpStPCA, so `Predictive` does not read it:
        `Fit.generative_draws` gives the sites that it does read.

        Parameters
        ----------
        data, locations
            As for `nuts`. They also set the scale of the default priors.

        Returns
        -------
        `function(X=rows)`. With no argument it conditions on the data, and `X=None` leaves `X` to
        be drawn. It returns every hyper-parameter, `loadings`, `scores`, `signal` and `X` by name,
        for your own model to build on. It computes in the caller's JAX precision, and float32 is
        often too little: work within `with jax.enable_x64(True):`.

        Raises
        ------
        InputError
            If the data do not suit the model, or a prior is improper.

        Examples
        --------
        >>> import numpy as np, numpyro, bayes_stpca as bs
        >>> base = bs.StPCA(1).numpyro_model(np.random.default_rng(0).normal(size=(5, 8)))
        >>> def with_response(y=None):
        ...     scores = base()["scores"]
        ...     return numpyro.sample("y", numpyro.distributions.Normal(scores[:, 0], 1.0), obs=y)
        >>> numpyro.handlers.seed(with_response, 0)().shape
        (4,)
        """
        with numerics():
            model, observations = self.prepare(data, locations, fitting=False)
            observations.require_complete("numpyro_model", "drop them, or use nuts")
            hyperparameters = model.hyperparameters()
            for name, prior in hyperparameters.items():
                priors.require_proper(name, prior, "The model is not generative")
                if priors.is_free(prior):
                    hyperparameters[name] = as_written(prior)
            sample_loadings = model.loading_prior.statements(observations.features)
            sample_scores = model.score_prior.statements(observations)
            likelihood = model.noise.statements(observations)

        def generative(X: Array = observations.rows) -> dict[str, Array]:
            values = {
                name: numpyro.sample(name, prior) if priors.is_free(prior) else prior
                for name, prior in hyperparameters.items()
            }
            loadings = sample_loadings(values)
            scores, mixing = sample_scores(values)
            loadings = loadings if mixing is None else loadings @ mixing.T
            signal = scores @ numpyro.deterministic("loadings", loadings).T
            rows = numpyro.sample("X", likelihood(signal, values), obs=X)
            return values | {"loadings": loadings, "scores": scores, "signal": signal, "X": rows}

        return generative

    def variables(self) -> list[Variable]:
        """What the parts add to the posterior."""
        return [variable for part in self._parts for variable in part.variables()]

    def hyperparameters(self) -> dict[str, Prior]:
        """Those that the density depends on, by their flat names."""
        return {name: p for variable in self.variables() for name, p in variable.priors.items()}

    def resolve(self, observations: Observations) -> Self:
        """This model with every default prior filled in."""
        defaults = {k: v for part in self._parts for k, v in part.defaults(observations).items()}
        model = self._replace(knee=observations.transformation.knee, **defaults)
        taken = {name for v in model.variables() for name in (v.name, *v.dims)} - {
            self.by,
            "sample",
        }
        if clashes := taken & set(observations.data.coords):
            raise InputError(f"The fit needs the name {min(clashes)!r}: rename that coordinate.")
        return model

    def with_values(self, values: Mapping[str, Prior]) -> Self:
        """This model with some flat hyper-parameters replaced by numbers or priors."""
        return self._replace(**{k: v for p in self._parts for k, v in p.arguments(values).items()})

    def on_prepared_data(self) -> Self:
        """This model for data that are already transformed and scaled."""
        return self._replace(scale=None, transformation=None, knee=None)

    def prepare(
        self, data: Data, locations: Data = None, *, fitting: bool = True
    ) -> tuple[Self, Observations]:
        """Check the data against this model, and resolve its default priors."""
        observations = self.observe(data, locations)
        if fitting:
            self.check_fits(observations)
        return self.resolve(observations), observations

    def observe(self, data: Data, locations: Data = None) -> Observations:
        """The data as this model sees them."""
        array = labelled(data, locations)
        has_gaps = np.ptp(np.isnan(array.values).view(np.int8), axis=0).any() if len(array) else 0
        if len(array) > MAX_SMALLER_SIDE and (self.adjust or has_gaps or not self.is_exchangeable):
            raise InputError(
                f"With robust, effects, drift, adjust or missing cells the limit is "
                f"{MAX_SMALLER_SIDE:,} samples, and there are {len(array):,}: fit a subset, or "
                "leave those out."
            )
        return Observations.of(
            array,
            center=self.center,
            scale=self.scale,
            adjust=self.adjust,
            transformation=self.transformation,
            knee=self.knee,
        )

    def observe_again(self, data: xr.DataArray, scale: xr.DataArray) -> Observations:
        """The data as a fit of this resolved model saw them, given the divisors that it kept.

        Those are NaN where a feature was masked. Nothing is checked or estimated anew.
        """
        array = labelled(data)
        array.attrs.update(data.attrs)  # With the order of a DataFrame's columns.
        features = Features.of(array)
        features = Features(features.active & scale.notnull().variable)
        function = transformation.Transformation(self.transformation, self.knee)
        divisors = features.flatten(scale.transpose(*features.dims).values)
        return Observations(array, features, divisors, self.center, self.adjust, function)

    def check_size(self, observations: Observations) -> None:
        """Refuse data that are too few for the components, or too many for the machine."""
        n, d = observations.rows.shape
        k = self.n_components
        if k >= min(n, d):
            raise InputError(
                f"{k} components are too many for {len(observations.data)} samples of {d} "
                f"features: use at most {min(n, d) - 1}."
            )
        if n > MAX_SAMPLES or min(n, d) > MAX_SMALLER_SIDE:
            raise InputError(
                f"{len(observations.data):,} samples of {d:,} features are past the limit of "
                f"{MAX_SAMPLES:,} samples, or {MAX_SMALLER_SIDE:,} if there are more features than "
                "that: fit a subset of the samples, or bin the features."
            )

    def check_fits(self, observations: Observations) -> None:
        """Refuse also data that leave no noise, and a prior that cannot be honoured."""
        self.check_size(observations)
        self.check_priors()
        spectrum = observations.spectrum
        k = self.n_components
        if priors.is_free(self.noise_variance) and spectrum[k:].sum() < 1e-13 * spectrum.sum():
            for cause in anomalies(observations):
                raise InputError(cause)
            raise InputError(
                f"{k} components explain the data exactly, so the noise variance would be zero: "
                "use fewer, or drop duplicated samples."
            )

    def check_priors(self) -> None:
        """Refuse a prior that no fit could honour."""
        for name, prior in distributions_in(self):
            require_honourable(name, prior)

    def refuse_jeffreys(self) -> None:
        """Where an exact evidence is needed."""
        if any(isinstance(prior, str) for prior in self.hyperparameters().values()):
            raise InputError(
                "noise_variance='jeffreys' is improper, so there is no exact evidence, and it "
                "serves only the thesis's own approximations (variant='block'): give it a number "
                "or a proper prior, or leave it to the default."
            )

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the effects, the drift and what is adjusted for."""
        terms = (*self.effects, self.drift, *self.adjust)
        return tuple(term for term in terms if term)

    @property
    def is_exchangeable(self) -> bool:
        """Whether every rotation of the rows has the same density."""
        return self.score_prior.is_exchangeable and type(self.noise.scales) is Scales

    def has_spare_rows(self, observations: Observations) -> bool:
        """Whether rows beyond the span of the data can be treated alike."""
        return self.is_exchangeable and not observations.has_gaps

    @property
    def is_published(self) -> bool:
        """Whether it has none of the options that the thesis and the slides lack."""
        prepares = self.transformation or self.adjust or self.scale == "noise"
        return self.noise.is_plain and not (self.score_prior.variables() or prepares)

    def describe(self) -> list[str]:
        """A line on each hyper-parameter, and on what is estimated before the fit."""
        lines = [f"{name} {priors.describe(p)}" for name, p in self.hyperparameters().items()]
        if self.knee:
            lines.append(f"knee = {self.knee:.4g}, fixed before the fit")
        if self.scale == "noise":
            lines.append("each feature's noise sd is a pilot's estimate, fixed before the fit")
        return lines

    def comparable(
        self, models: Mapping[Hashable, "Model"], observations: Observations
    ) -> tuple[dict[Hashable, "Model"], str]:
        """Those unresolved `models` that must change to be compared fairly with this, and how."""
        return {}, ""

    def quick_stand_in(self) -> "Model":
        """A model that is much quicker to fit and likes as many components; or this one."""
        return self

    def cautions(self) -> list[str]:
        """Sentences on settings that are allowed, but unwise."""
        return []

    def sampled_size(self, n: int, d: int) -> int:
        """About how many numbers the sampler draws at a time."""
        k = self.n_components
        return min(n, d + k) * k if self.is_exchangeable else n * (k + 1)

    @property
    def _parts(self) -> tuple[Part, ...]:
        return self.noise, self.loading_prior, self.score_prior

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _check_prior(self, name: str, *, needs: str = "", labels: bool = False) -> None:
        """With `labels`, it may be a mapping with a prior for each."""
        value = getattr(self, name)
        if labels and isinstance(value, Mapping):
            self._set(name, {str(k): priors.checked(f"{name}[{k}]", v) for k, v in value.items()})
        else:
            self._set(name, priors.checked(name, value))
        if needs and value is not None and not getattr(self, needs):
            option = f"{needs}=True" if isinstance(getattr(self, needs), bool) else needs
            raise InputError(f"{name} has no effect without {option}.")

    def _check_design(self) -> None:
        for option in ("effects", "adjust"):
            given = getattr(self, option)
            names = [given] if isinstance(given, str) else [] if given is None else given
            if not (np.iterable(names) and all(isinstance(name, str) for name in names)):
                raise InputError(f"{option} must be a list of names, not {given!r}.")
            self._set(option, tuple(map(str, names)))
        effects = Effects(self.effects, drift=self.drift).names
        for names in ((*self.effects, *self.adjust), effects):
            if twice := [name for name in names if names.count(name) > 1]:
                raise InputError(
                    f"{twice[0]} is named twice in effects, drift and adjust: keep one."
                )
        if self.adjust and not self.center:
            raise InputError("adjust frees the mean of each level, so it needs center=True.")
        self._check_prior(
            "effect_variance", needs="drift" if self.drift else "effects", labels=True
        )
        given = self.effect_variance if isinstance(self.effect_variance, Mapping) else {}
        if unknown := [name for name in given if name not in effects]:
            raise InputError(
                f"effect_variance names {unknown[0]!r}, but the effects are {', '.join(effects)}."
            )


def require_model(model: object) -> Model:
    """Refuse what is not a model, as happens when the arguments are swapped."""
    if not isinstance(model, Model):
        raise InputError(f"A model such as StPCA(3) is needed here, not {type(model).__name__}.")
    return model
