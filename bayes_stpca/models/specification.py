"""Models, kernels and priors as plain JSON, for printing, comparing and saving."""

import dataclasses
import inspect
import operator
from collections.abc import Iterator, Mapping
from importlib import import_module
from numbers import Real
from typing import Any, Self

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

from bayes_stpca._errors import InputError
from bayes_stpca._fork import require_jax
from bayes_stpca.models.distributions import constraint, ends

# Constructor arguments that NumPyro stores under another name.
_STORED_AS = {"base_distribution": "base_dist", "support": "_support"}
_CLASSES: dict[str, type] = {}


def switch(off: object) -> Any:
    """An option that is off by default, and which `repr` shows only if it is on."""
    return dataclasses.field(default=off, repr=False)


class Specification:
    """An immutable dataclass that is fully described by its fields."""

    def __init_subclass__(cls) -> None:
        _CLASSES.setdefault(cls.__name__, cls)

    def settings(self) -> dict[str, Any]:
        """The arguments that make it, but for those that are None."""
        given = {field.name: getattr(self, field.name) for field in self._fields()}
        return {name: value for name, value in given.items() if value is not None}

    def brief(self) -> dict[str, Any]:
        """Its description, less the switches that are off."""
        description = encode(self)
        for field in self._fields():
            if not field.repr and getattr(self, field.name) == field.default:
                description["arguments"].pop(field.name, None)
        return description

    def _fields(self) -> tuple[dataclasses.Field, ...]:
        return dataclasses.fields(self)  # type: ignore[arg-type]

    def _replace(self, **changes: object) -> Self:
        return type(self)(**(self.settings() | changes))

    def __repr__(self) -> str:
        return source(self.brief())

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Specification)
            and encode(self) == encode(other)
            and all(map(_same_code, user_code(self), user_code(other)))
        )

    def __hash__(self) -> int:
        return hash(_frozen(encode(self)))


@dataclasses.dataclass(frozen=True)
class Unsaved:
    """Stands in a loaded model for a user's own code, which a file cannot hold."""

    name: str

    def __call__(self, *_: Any, **__: Any) -> Any:
        raise InputError(
            f"This needs {self.name}, which is code and was not saved with the fit: pass it as "
            f"load(path, custom={{{self.name!r}: ...}})."
        )


def encode(value: object) -> Any:
    """A JSON-ready description."""
    if isinstance(value, Specification):
        return {"class": type(value).__name__, "arguments": _encode_all(value.settings())}
    if isinstance(value, Unsaved):
        return {"unsaved": value.name}
    if isinstance(value, dist.Distribution | transforms.Transform):
        return _encode_numpyro(value)
    if isinstance(value, constraints.Constraint):
        return {"between": [float(end) if np.isfinite(end) else None for end in ends(value)]}
    if isinstance(value, Mapping):
        return {"mapping": _encode_all(value)}
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return value.tolist()
    if callable(value):
        return {"unsaved": getattr(value, "__name__", type(value).__name__)}
    return value


def user_code(value: object) -> list[object]:
    """The functions and distributions in `value` of which `encode` keeps only the name."""
    if isinstance(value, Specification):
        value = value.settings()
    if isinstance(value, Mapping):
        return [code for key in sorted(value, key=str) for code in user_code(value[key])]
    description = encode(value)
    return [value] if isinstance(description, dict) and "unsaved" in description else []


def distributions_in(value: object, name: str = "") -> Iterator[tuple[str, dist.Distribution]]:
    """The priors among the arguments of a model and of its kernels, each with its name."""
    if isinstance(value, dist.Distribution):
        yield name, value
    elif isinstance(value, Specification):
        for argument, item in value.settings().items():
            yield from distributions_in(item, argument)
    elif isinstance(value, Mapping):
        for label, item in value.items():
            yield from distributions_in(item, f"{name}[{label}]")


def decode(description: Any, custom: Mapping[str, Any] | None = None) -> Any:
    """Undo `encode`. It builds only our own classes and NumPyro's, and takes code from `custom`."""
    if isinstance(description, list):
        return [decode(item, custom) for item in description]
    if not isinstance(description, dict):
        return description
    if "unsaved" in description:
        return (custom or {}).get(description["unsaved"], Unsaved(description["unsaved"]))
    if "between" in description:
        return constraint(*_limits(description))
    # A model's class and the kernels are registered on import, which the package does on first use.
    getattr(import_module("bayes_stpca"), description.get("class", ""), None)
    items = description["mapping" if "mapping" in description else "arguments"]
    arguments = {name: decode(item, custom) for name, item in items.items()}
    if "mapping" in description:
        return arguments
    if "class" in description:
        if description["class"] not in _CLASSES:
            raise InputError(
                f"The model uses the class {description['class']}, which is not imported: import "
                "the module that defines it, then load again."
            )
        return _CLASSES[description["class"]](**arguments)
    arguments = {name: np.array(v) if _is_array(v) else v for name, v in arguments.items()}
    if description["numpyro"] != "LogNormal":  # Others may compute as they are built.
        require_jax()
    # Rebuilt in float64, and held as NumPy so that it stays so.
    with jax.enable_x64(True):
        return jax.tree.map(_on_host, _numpyro_class(description["numpyro"])(**arguments))


def source(description: Any) -> str:
    """The Python expression that an encoded value stands for."""
    if isinstance(description, list):
        items = f"[{', '.join(map(source, description))}]"
        return f"np.array({items})" if _is_array(description) else items
    if not isinstance(description, dict):
        return repr(description)
    if "unsaved" in description:
        return description["unsaved"]
    if "between" in description:
        return _constraint_source(*description["between"])
    if "mapping" in description:
        pairs = (f"{key!r}: {source(item)}" for key, item in description["mapping"].items())
        return f"{{{', '.join(pairs)}}}"
    arguments = (f"{name}={source(item)}" for name, item in description["arguments"].items())
    return f"{description.get('class', description.get('numpyro'))}({', '.join(arguments)})"


def _same_code(a: object, b: object) -> bool:
    if isinstance(a, Unsaved) or isinstance(b, Unsaved):  # Only the name is known, and it agrees.
        return True
    if not isinstance(a, dist.Distribution):
        return a == b
    leaves, structure = jax.tree.flatten(a)
    other_leaves, other_structure = jax.tree.flatten(b)
    is_alike = operator.eq(structure, other_structure)
    return is_alike and all(map(np.array_equal, leaves, other_leaves))


def _frozen(description: Any) -> object:
    """A hashable form, which is equal wherever descriptions are: a mapping has no order."""
    if isinstance(description, dict):
        return frozenset((key, _frozen(item)) for key, item in description.items())
    return tuple(map(_frozen, description)) if isinstance(description, list) else description


def _limits(description: dict[str, Any]) -> tuple[float, float]:
    low, high = description["between"]
    return -np.inf if low is None else low, np.inf if high is None else high


def _constraint_source(low: float | None, high: float | None) -> str:
    if low is None:
        return "constraints.real" if high is None else f"constraints.less_than({high})"
    if high is None:
        return f"constraints.greater_than({low})" if low else "constraints.positive"
    return f"constraints.interval({low}, {high})"


def _is_array(value: object) -> bool:
    """Whether a list holds numbers, which NumPyro takes only as an array."""
    items = value if isinstance(value, list) else []
    return bool(items) and all(isinstance(item, Real) or _is_array(item) for item in items)


def _encode_all(items: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(name): encode(item) for name, item in items.items()}


def _encode_numpyro(value: Any) -> dict[str, Any]:
    """By its constructor's arguments, if it is NumPyro's own and keeps them all; else by name."""
    name = type(value).__name__
    if _numpyro_class(name) is not type(value):
        return {"unsaved": name}
    arguments = {}
    for key, parameter in inspect.signature(type(value)).parameters.items():
        item = getattr(value, _STORED_AS.get(key, key), None)
        is_default = key in ("domain", "support") and item is parameter.default
        if key == "validate_args" or is_default:
            continue
        is_batched = isinstance(item, constraints.Constraint) and any(map(np.ndim, ends(item)))
        if item is None or is_batched:
            return {"unsaved": name}
        arguments[key] = encode(item)
    if isinstance(value, dist.ImproperUniform) or _has_unsaved(arguments):
        return {"unsaved": name}
    return {"numpyro": name, "arguments": arguments}


def _has_unsaved(description: Any) -> bool:
    if isinstance(description, dict):
        return "unsaved" in description or _has_unsaved(list(description.values()))
    return isinstance(description, list) and any(map(_has_unsaved, description))


def _numpyro_class(name: str) -> Any:
    kind = getattr(dist, name, None) or getattr(transforms, name, None)
    bases = (dist.Distribution, transforms.Transform)
    return kind if isinstance(kind, type) and issubclass(kind, bases) else None


def _on_host(leaf: Any) -> Any:
    return np.asarray(leaf, dtype=np.float64) if np.ndim(leaf) else float(leaf)
