"""The code that repeats a fit. Its file may have been edited, so none of its text becomes code."""

import json
import re
from collections.abc import Iterator

import numpyro.distributions as dist

from bayes_stpca.inference.methods import SAMPLERS
from bayes_stpca.models.specification import source
from bayes_stpca.report.comparisons import Fits
from bayes_stpca.results.fit import Fit


def script(fit: Fit, approximations: Fits) -> str:
    """A program that refits from the data in a saved fit, with every prior spelt out."""
    fits = [fit, *approximations.values()]
    imports = {line for each in fits for line in _imports(_named(each.model.brief()))}
    lines = [
        "import bayes_stpca as bs",
        *sorted(imports),
        "",
        "# A saved fit holds the data as they were read and prepared.",
        'data = bs.load("fit.nc").idata["observed_data"]["X"]',
        f"model = {_expression(fit)}",
        f"fit = {_call(fit, 'model')}",
    ]
    if approximations:
        lines.append("approximations = {")
        for name, other in approximations.items():
            model = "model" if other.model == fit.model else _expression(other)
            lines.append(f"    {str(name)!r}: {_call(other, model)},")
        lines.append("}")
    given = ", approximations=approximations" if approximations else ""
    return "\n".join([*lines, f'bs.write_report(fit, "report.html"{given})'])


def _expression(fit: Fit) -> str:
    return "bs." + re.sub(r", (?=\w+=[A-Z{])", ",\n    ", source(_named(fit.model.brief())))


def _call(fit: Fit, model: str) -> str:
    settings = json.loads(fit.idata.attrs["settings"])
    options = "".join(
        f", {name}={value!r}" if name.isidentifier() else f", **{ {name: value}!r}"
        for name, value in settings.items()
    )
    function = fit.idata.attrs.get("function", fit.method if fit.is_exact else "laplace")
    if function not in (*SAMPLERS, "laplace", "variational"):  # Only its author can repeat it.
        return f"bs.load({fit.method + '.nc'!r})"
    return f"bs.{function}({model}, data{options})"


def _named(description: object) -> object:
    """With an identifier for each piece of the user's own code."""
    if isinstance(description, list):
        return [_named(item) for item in description]
    if not isinstance(description, dict):
        return description
    if isinstance(name := description.get("unsaved"), str):
        return {"unsaved": re.sub(r"\W|^(?=\d)", "_", name)}
    return {key: _named(item) for key, item in description.items()}


def _imports(description: object, is_model: bool = True) -> Iterator[str]:
    if isinstance(description, list) and source(description).startswith("np."):
        yield "import numpy as np"
    if isinstance(description, dict):
        if "arguments" in description and (name := description.get("numpyro")):
            module = "distributions" if hasattr(dist, name) else "distributions.transforms"
            yield f"from numpyro.{module} import {name}"
        elif "arguments" in description and "class" in description and not is_model:
            yield f"from bayes_stpca.kernels import {description['class']}"
        elif "between" in description:
            yield "from numpyro.distributions import constraints"
        elif isinstance(description.get("unsaved"), str):
            yield f"# Define {description['unsaved']} here: it is your own code."
        description = list(description.values())
    if isinstance(description, list):
        for item in description:
            yield from _imports(item, is_model=False)
