"""Data and models from the words on a command line."""

import itertools
import re
from collections.abc import Iterable
from functools import partial
from typing import Any

import xarray as xr

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca._errors import InputError, require_count
from bayes_stpca.cli.console import say
from bayes_stpca.cli.inspection import show
from bayes_stpca.cli.reading import STEPS
from bayes_stpca.data.faims import simulate_faims
from bayes_stpca.data.preparation import prepare
from bayes_stpca.inference.approximations import methods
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
_ALIASES = {
    "matern": "matern32",
    "squaredexponential": "se",
    "rationalquadratic": "rq",
    "melkumyanramos": "mr",
    "collapsed": "laplace",
}
_MOST_COMPARED = 5  # Components, by default.


def read_data(file: str | None, reading: dict[str, Any], **size: Any) -> xr.DataArray:
    """Read a file, or simulate scans of the given size, and print what was read."""
    if file is not None:
        data = bs.read(file, **reading)
    elif unused := sorted(reading.keys() - STEPS):
        raise InputError(f"--{unused[0].replace('_', '-')} says how to read a FILE: give one.")
    else:
        say("No FILE was given, so these data are simulated, not measured.")
        data = prepare(simulate_faims(**size), **reading)
    show(data)
    return data


def one_of(option: str, text: str, names: Iterable[str]) -> str:
    """The name that `text` stands for, whatever its case and punctuation."""
    known = {_plain(name): name for name in names}
    for spelling in (_plain(text), _ALIASES.get(_plain(text))):
        if spelling in known:
            return known[spelling]
    raise InputError(f"{option} must be one of {', '.join(known.values())}, not {text!r}.")


def approximation_names(lists: list[str], chosen: Model) -> list[str]:
    """Those that `--approximations` lists, each of which the model must have."""
    words = [word for text in lists for word in text.split(",")]
    option, known = f"--approximations for {type(chosen).__name__}", methods(chosen)
    return list(dict.fromkeys(one_of(option, word, known) for word in words))


def model(
    name: str, k: int, kernel: str | None, smooth: bool, scale: str | None, data: xr.DataArray
) -> Model:
    """One model."""
    name = one_of("--model", name, MODELS)
    _require_effect([name], kernel is not None, smooth)
    options: dict[str, Any] = {"scale": _scale(scale, data)}
    if kernel is not None:
        options["kernel"] = KERNELS[one_of("--kernel", kernel, KERNELS)]()
    if smooth:
        options["smooth_noise"] = True
    return getattr(bs, MODELS[name])(require_count("--components", k, minimum=0), **options)


def rivals(
    names: list[str] | None,
    components: list[str] | None,
    kernel_names: list[str] | None,
    smooth: bool,
    scale: str | None,
    data: xr.DataArray,
) -> dict[Any, Model]:
    """Every combination, keyed by what sets it apart: k alone, or such as "gsppca k=2"."""
    classes = [one_of("--model", name, MODELS) for name in _items(names or ["stpca"])]
    shapes = [one_of("--kernel", name, KERNELS) for name in _items(kernel_names or ["matern32"])]
    _require_effect(classes, kernel_names is not None, smooth)
    observations = bs.StPCA(0, scale=_scale(scale, data)).observe(data)
    most = min(observations.rows.shape) - 1
    counts = _counts(components, most) if components else range(min(_MOST_COMPARED, most) + 1)

    models: dict[Any, Model] = {}
    for name, shape, k in itertools.product(classes, shapes, counts):
        is_smooth = smooth and name == "stpca"
        kernel = None if name == "gsppca" else shape
        words = [name] * (len(classes) > 1) + [shape] * (len(shapes) > 1 and kernel is not None)
        if not (k or is_smooth):  # The same model in every class: it must count once.
            name, kernel, words = "stpca", None, ["noise"]
        key = k if len(classes) == len(shapes) == 1 else " ".join([*words, f"k={k}"])
        models[key] = model(name, k, kernel, is_smooth, scale, data)
    return models


def _require_effect(names: list[str], has_kernel: bool, smooth: bool) -> None:
    if has_kernel and set(names) == {"gsppca"}:
        raise InputError("gsppca has no kernel: leave out --kernel, or use --model stpca.")
    if smooth and "stpca" not in names:
        raise InputError("Only stpca has smooth noise: leave out --smooth-noise, or --model.")


def _scale(text: str | None, data: xr.DataArray) -> str | None:
    dims = [str(dim) for dim in data.dims if dim != "sample"]
    if text is None or text in dims:
        return text
    scale = one_of("--scale", text, ["none", "feature", "pareto", *dims])
    return None if scale == "none" else scale


def _counts(texts: list[str], most: int) -> list[int]:
    counts: set[int] = set()
    for item in _items(texts):
        ends = re.fullmatch(r"(\d+)(?:\s*(?:-|:|\.\.)\s*(\d+))?", item)
        if not ends or (low := int(ends[1])) > (high := int(ends[2] or low)):
            raise InputError(f"--components takes a list such as 0-5 or 1,2,4, not {item!r}.")
        if high > most:
            raise InputError(f"{high} components are too many for these data: use at most {most}.")
        counts.update(range(low, high + 1))
    return sorted(counts)


def _items(texts: list[str]) -> list[str]:
    return list(dict.fromkeys(item.strip() for text in texts for item in text.split(",")))


def _plain(text: str) -> str:
    return re.sub(r"[-_/ ]", "", text.casefold().replace("é", "e"))
