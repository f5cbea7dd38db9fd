"""Data and models from the words on a command line."""

import itertools
import re
from collections.abc import Iterable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any

import xarray as xr

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca._errors import InputError, require_count
from bayes_stpca.cli.console import say
from bayes_stpca.cli.inspection import show
from bayes_stpca.cli.reading import STEPS
from bayes_stpca.data import transformation
from bayes_stpca.data.faims import simulate_faims
from bayes_stpca.data.preparation import prepare
from bayes_stpca.data.terms import part_names
from bayes_stpca.inference.methods import approximations
from bayes_stpca.models.base import Model

MODELS = {"stpca": "StPCA", "spstpca": "SpStPCA", "gsppca": "GsPPCA"}
KERNELS: dict[str, Any] = {
    "matern32": kernels.Matern,
    "matern12": partial(kernels.Matern, nu=0.5),
    "matern52": partial(kernels.Matern, nu=2.5),
    "se": kernels.SquaredExponential,
    "rq": kernels.RationalQuadratic,
    "mr": kernels.MelkumyanRamos,
    "independent": kernels.Independent,
}
# The kernels also answer to the names of their classes.
_CLASS_NAMES = {
    "matern": "matern32",
    "squaredexponential": "se",
    "rationalquadratic": "rq",
    "melkumyanramos": "mr",
}
_MOST_COMPARED = 5  # Components, by default.


def read_data(
    file: str | None,
    reading: dict[str, Any],
    modelling: Mapping[str, Any] = MappingProxyType({}),
    **simulation: Any,
) -> xr.DataArray:
    """Read a file, or simulate scans with the given options, and print what was read.

    That has the values of only those columns which have a role, or which `modelling` names.
    """
    if file is not None:
        data = bs.read(file, **reading)
    elif unused := sorted(reading.keys() - STEPS):
        raise InputError(f"--{unused[0].replace('_', '-')} says how to read a FILE: give one.")
    else:
        say("No FILE was given, so these data are simulated, not measured.")
        data = prepare(simulate_faims(**simulation), **reading)
    terms = (*modelling.get("effects", ()), *modelling.get("adjust", ()), modelling.get("drift"))
    show(data, [part for term in terms if term for part in part_names(data, term)])
    return data


def one_of(option: str, text: str, names: Iterable[str]) -> str:
    """The name that `text` stands for, whatever its case and punctuation."""
    known = {_plain(name): name for name in names}
    for spelling in (_plain(text), _CLASS_NAMES.get(_plain(text))):
        if spelling in known:
            return known[spelling]
    raise InputError(f"{option} must be one of {', '.join(known.values())}, not {text!r}.")


def approximation_names(lists: list[str], chosen: Model) -> list[str]:
    """Those that `--approximations` lists, each of which the model must have."""
    words = [word for text in lists for word in text.split(",")]
    option = f"--approximations for {type(chosen).__name__}"
    known = approximations(chosen)
    return list(dict.fromkeys(one_of(option, word, known) for word in words))


def model(
    name: str, k: int, kernel: str | None, modelling: dict[str, Any], data: xr.DataArray
) -> Model:
    """One model, with the options from `with_model_options`."""
    name = one_of("--model", name, MODELS)
    options = model_options(modelling, data, kernel)
    _require_effect([name], [option for option, value in options.items() if value is not None])
    return _class(name)(require_count("--components", k, minimum=0), **options)


def given_model(
    name: str, k: int | None, kernel: str | None, modelling: dict[str, Any], data: xr.DataArray
) -> Model | None:
    """The model for `analyse`; or None for StPCA, whose other options held-out samples choose."""
    name = one_of("--model", name, MODELS)
    if name == "stpca":
        return None
    if k is None:
        raise InputError(f"Only stpca's components can be chosen: give {name} --components.")
    return model(name, k, kernel, modelling, data)


def model_options(
    modelling: dict[str, Any], data: xr.DataArray, kernel: str | None = None
) -> dict[str, Any]:
    """The flags as a model's arguments, with the names in them spelt as it expects."""
    dims = [str(dim) for dim in data.dims if dim != "sample"]
    known = {
        "scale": ["noise", "feature", "pareto", *dims],
        "transformation": [*transformation.NAMES],
        "by": dims,
    }
    options = dict(modelling)
    for option in known.keys() & options.keys():
        if options[option] not in known[option]:
            spelt = one_of(f"--{option}", options[option], ["none", *known[option]])
            options[option] = None if spelt == "none" else spelt
    if kernel is not None:
        options["kernel"] = KERNELS[one_of("--kernel", kernel, KERNELS)]()
    return options


def rivals(
    names: list[str] | None,
    components: list[str] | None,
    kernel_names: list[str] | None,
    modelling: dict[str, Any],
    data: xr.DataArray,
) -> dict[Any, Model]:
    """Every combination, keyed by what sets it apart: k alone, or such as "gsppca k=2"."""
    classes = [one_of("--model", name, MODELS) for name in items(names or ["stpca"])]
    shapes = [one_of("--kernel", name, KERNELS) for name in items(kernel_names or ["matern32"])]
    options = {name: v for name, v in model_options(modelling, data).items() if v is not None}
    _require_effect(classes, [*options, "kernel"] if kernel_names else options)
    for name, option in itertools.product(classes, options):
        if not _class(name).has_option(option):
            say(f"{name} has no {_flag(option)}, and is fitted without it.")
    most = min(bs.StPCA(0, **options).observe(data).rows.shape) - 1
    counts = _counts(components, most) if components else range(min(_MOST_COMPARED, most) + 1)

    models: dict[Any, Model] = {}
    for name, shape, k in itertools.product(classes, shapes, counts):
        taken = {option: v for option, v in options.items() if _class(name).has_option(option)}
        kernel = shape if _class(name).has_option("kernel") else None
        words = [name] if len(classes) > 1 else []
        if len(shapes) > 1 and kernel is not None:
            words.append(shape)
        # Such noise is the same model in every class, and must count once.
        if not (k or taken.get("smooth_noise")) and taken.keys() >= options.keys() & {
            "by",
            "robust",
        }:
            name = "stpca"
            kernel = None
            words = ["noise"]
        key = k if len(classes) == len(shapes) == 1 else " ".join([*words, f"k={k}"])
        models[key] = model(name, k, kernel, taken, data)
    return models


def _class(name: str) -> type[Model]:
    return getattr(bs, MODELS[name])


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def _require_effect(names: list[str], options: Iterable[str]) -> None:
    """Refuse an option that none of the named models has."""
    for option in options:
        owners = [name for name in MODELS if _class(name).has_option(option)]
        if not set(names) & set(owners):
            raise InputError(
                f"Only {' and '.join(owners)} can take {_flag(option)}, and {names[0]} has no "
                f"{option} option: leave it out, or change --model."
            )


def _counts(texts: list[str], most: int) -> list[int]:
    counts: set[int] = set()
    for item in items(texts):
        ends = re.fullmatch(r"(\d+)(?:\s*(?:-|:|\.\.)\s*(\d+))?", item)
        if not ends or (low := int(ends[1])) > (high := int(ends[2] or low)):
            raise InputError(f"--components takes a list such as 0-5 or 1,2,4, not {item!r}.")
        if high > most:
            raise InputError(f"{high} components are too many for these data: use at most {most}.")
        counts.update(range(low, high + 1))
    return sorted(counts)


def items(texts: list[str]) -> list[str]:
    """The entries of a flag that takes lists with commas, and may be repeated."""
    return list(dict.fromkeys(item.strip() for text in texts for item in text.split(",")))


def _plain(text: str) -> str:
    return re.sub(r"[-_/ ]", "", text.casefold().replace("é", "e"))
