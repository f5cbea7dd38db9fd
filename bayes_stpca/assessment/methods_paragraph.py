"""A paragraph on the methods of one run, to paste into a paper."""

import json
import re

from bayes_stpca._text import listed, rounded
from bayes_stpca.assessment.assessment import Assessment
from bayes_stpca.data.censoring import censored_sides
from bayes_stpca.data.record import Record
from bayes_stpca.models.base import Model
from bayes_stpca.models.gsppca.model import GsPPCA
from bayes_stpca.models.spstpca.model import SparseModel
from bayes_stpca.results.fit import Fit

_THESIS = "Skinner, PhD thesis, University of Warwick, wrap.warwick.ac.uk/134226"
_SLIDES = (
    "Bouveyron, Latouche and Mattei, Bayesian sparsity for statistical learning in high dimensions"
)
_SAMPLERS = {
    "nuts": "NumPyro's No-U-Turn sampler (Hoffman and Gelman, 2014)",
    "gibbs": "a blocked Gibbs sampler",
}
_SCALES = {
    "noise": "a pilot estimate of its noise's standard deviation",
    "feature": "its standard deviation",
    "pareto": "the square root of its standard deviation",
}


def methods_paragraph(assessment: Assessment) -> str:
    """The preparation, the model, the priors, the computation, the tests and the versions."""
    fit = assessment.fit
    versions = json.loads(fit.idata.attrs["versions"])
    sentences = [
        *_data(fit),
        *_model(fit.model),
        *_selection(assessment),
        f"The priors and fixed values were: {'; '.join(prior_lines(fit.model))}.",
        *_computation(fit),
        *_tests(assessment),
        f"We used {listed(f'{name} {version}' for name, version in versions.items())}.",
    ]
    return " ".join(sentences)


def prior_lines(model: Model) -> list[str]:
    """`Model.describe`, to three significant digits. The report's script has the priors in full."""
    number = re.compile(r"(?<=[ (=-])\d+(\.\d+)?(e[+-]?\d+)?(?=[,) ]|$)")
    return [number.sub(lambda match: f"{float(match[0]):.3g}", line) for line in model.describe()]


def _data(fit: Fit) -> list[str]:
    observations = fit.observations
    data = observations.data
    model = fit.model
    sentences = [f"We analysed {len(data):,} samples of {len(observations.sites):,} features."]
    if "preparation" in data.attrs and (steps := Record.parse(data.attrs["preparation"]).steps()):
        sentences.append(f"They were prepared in these steps: {'; '.join(steps)}.")
    if masked := data[0].size - len(observations.sites):
        sentences.append(f"A further {masked:,} features were masked.")
    cells = observations.features.flatten(data.isnull().values)
    if missing := int(cells.sum()):
        sentences.append(f"The {missing:,} missing cells were taken to be missing at random.")
    if censored := int((observations.features.flatten(censored_sides(data)) != 0).sum()):
        sentences.append(f"The {censored:,} cells at a limit were treated as censored.")
    if model.transformation:
        knee = f", with a knee of {rounded(model.knee)}" if model.knee else ""
        sentences.append(f"The data were transformed by {model.transformation}{knee}.")
    if model.scale:
        divisor = _SCALES.get(model.scale, f"the standard deviation of its {model.scale}")
        sentences.append(f"Each feature was divided by {divisor}.")
    return sentences


def _model(model: Model) -> list[str]:
    if isinstance(model, GsPPCA):
        name = f"globally sparse probabilistic PCA (gsPPCA; {_SLIDES})"
    elif isinstance(model, SparseModel):
        name = f"sparse structured PCA (SpStPCA; {_THESIS})"
    else:
        name = f"structured PCA (StPCA; {_THESIS})"
    k = model.n_components
    parts = [f"{k} component{'' if k == 1 else 's'}"]
    if model.unequal_components and k > 1:
        parts[0] += " of unequal size"
    if kernel := getattr(model, "kernel", None):
        kernels = kernel.values() if isinstance(kernel, dict) else [kernel]
        parts.append(f"a {listed(dict.fromkeys(map(_kernel_name, kernels)))} kernel")
    if not model.noise.is_white:
        parts.append("smooth as well as white noise")
    if model.by:
        parts.append(f"hyper-parameters for each {model.by}")
    if model.robust:
        parts.append("a noise scale for each sample")
    sentences = [f"We fitted {name} with {listed(parts)}."]
    if effects := model.score_prior.effects.effects:
        sentences.append(f"The scores had effects of {listed(effects)}.")
    if k and model.drift:
        sentences.append(f"They drifted smoothly over {model.drift}.")
    if model.adjust:
        sentences.append(f"Every feature was adjusted for {listed(model.adjust)}.")
    return sentences


def _kernel_name(kernel: object) -> str:
    smoothness = getattr(kernel, "nu", None)
    return type(kernel).__name__ if smoothness is None else f"Matérn {2 * smoothness:g}/2"


def _selection(assessment: Assessment) -> list[str]:
    if (choice := assessment.choice) is not None:
        sentences = [
            "What we did not fix of that model was chosen by the density of held-out samples, "
            "without the labels."
        ]
        favoured = choice.table.loc[choice.table["chosen"], "n_components"].iloc[-1]
        if choice.model.n_components < favoured:
            sentences.append(
                f"We lowered the number of components from {favoured}, as the chains stayed in "
                "different modes."
            )
        return sentences
    if assessment.comparison is not None:
        return [f"We compared {len(assessment.comparison.table)} models by their evidence."]
    return []


def _computation(fit: Fit) -> list[str]:
    sizes = fit.idata["posterior"].sizes
    if not fit.is_exact:
        draws = sizes["chain"] * sizes["draw"]
        sentence = f"The posterior was represented by {draws:,} draws of the method {fit.method}."
    else:
        figures = fit.diagnostics
        smallest_ess = min(figures["ess_bulk"], figures["ess_tail"])
        sentence = (
            f"The posterior was sampled by {_SAMPLERS.get(fit.method, fit.method)}, in "
            f"{sizes['chain']} chains of {sizes['draw']:,} draws. The largest R-hat was "
            f"{figures['r_hat']:.2f} and the smallest effective sample size "
            f"{rounded(smallest_ess)} (Vehtari and colleagues, 2021)."
        )
    return [sentence] if fit.reliable else [sentence, "The computation failed its checks."]


def _tests(assessment: Assessment) -> list[str]:
    sentences = []
    if assessment.effects is not None and assessment.terms:
        sentences.append(
            "Each term was tested at the level at which it varies. Its Bayes factor is the mean of "
            "two: that of a shift in the scores, and that of a scan over windows of every width, "
            "whose t statistics have sandwich variances and the degrees of freedom of Bell and "
            "McCaffrey (2002). Regions were selected by the e-BH rule of Wang and Ramdas (2022), "
            "at a false discovery rate of 0.1."
        )
    for name, validation in assessment.validations.items():
        folds = validation.predictions["fold"].nunique()
        kind = "ridge regressions" if validation.confusion is None else "shrunken discriminants"
        whole = " of whole groups" if "group" in validation.predictions else ""
        sentences.append(
            f"A weighted average of {kind} on several views of the data predicted {name}. It was "
            f"validated in {folds} folds{whole}, and tuned anew within each."
        )
    if assessment.checks is not None:
        passed = int(assessment.checks["passed"].sum())
        sentences.append(
            f"The model passed {passed} of {len(assessment.checks)} posterior predictive checks."
        )
    return [*sentences, "All intervals are 90% intervals."]
