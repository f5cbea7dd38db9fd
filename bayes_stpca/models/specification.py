"""Models, kernels and priors as plain JSON, for printing, comparing and saving."""

import dataclasses
import inspect
import operator
from collections.abc import Mapping
from importlib import import_module
from numbers import Real
from typing import Any, Self

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

from bayes_stpca._errors import InputError
from bayes_stpca._fork import require_jax

# Constructor arguments that NumPyro stores under another name.
_STORED_AS = {"base_distribution": "base_dist"}
_OPTIONAL = "optional"
_CLASSES: dict[str, type] = {}


def optional(default: object) -> Any:
    """A field that descriptions leave out while it has its default."""
    return dataclasses.field(default=default, metadata={_OPTIONAL: True})


class Specification:
    """An immutable dataclass that is fully described by its fields."""

    def __init_subclass__(cls) -> None:
        _CLASSES.setdefault(cls.__name__, cls)

    def settings(self) -> dict[str, Any]:
        """The arguments that make it."""
        fields: Any = dataclasses.fields(self)  # type: ignore[arg-type]
        given = ((field, getattr(self, field.name)) for field in fields)
        return {
            field.name: value
            for field, value in given
            if value is not None and not (field.metadata.get(_OPTIONAL) and value == field.default)
        }

    def _replace(self, **changes: object) -> Self:
        return type(self)(**(self.settings() | changes))

    def __repr__(self) -> str:
        return source(encode(self))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Specification)
            and encode(self) == encode(other)
            and all(map(_same_code, user_code(self), user_code(other)))
        )

    def __hash__(self) -> int:
        return hash(repr(self))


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


def decode(description: Any, custom: Mapping[str, Any] | None = None) -> Any:
    """Undo `encode`. It builds only our own classes and NumPyro's, and takes code from `custom`."""
    if isinstance(description, list):
        return [decode(item, custom) for item in description]
    if not isinstance(description, dict):
        return description
    if "unsaved" in description:
        return (custom or {}).get(description["unsaved"], Unsaved(description["unsaved"]))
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
    (own, structure) = jax.tree.flatten(a)
    (others, other_structure) = jax.tree.flatten(b)
    return operator.eq(structure, other_structure) and all(map(np.array_equal, own, others))


def _is_array(value: object) -> bool:
    """Whether a list holds numbers, which NumPyro takes only as an array."""
    items = value if isinstance(value, list) else []
    return bool(items) and all(isinstance(item, Real) or _is_array(item) for item in items)


def _encode_all(items: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(name): encode(item) for name, item in items.items()}


def _encode_numpyro(value: Any) -> dict[str, Any]:
    name = type(value).__name__
    parameters = inspect.signature(type(value)).parameters
    needed = [key for key in parameters if key not in ("validate_args", "domain")]
    arguments = {key: getattr(value, _STORED_AS.get(key, key), None) for key in needed}
    is_plain = all(
        item is not None and not isinstance(item, constraints.Constraint)
        for item in arguments.values()
    )
    if not is_plain or _numpyro_class(name) is not type(value):
        return {"unsaved": name}
    encoded = _encode_all(arguments)
    return (
        {"unsaved": name}
        if "'unsaved'" in repr(encoded)
        else {"numpyro": name, "arguments": encoded}
    )


def _numpyro_class(name: str) -> Any:
    found = getattr(dist, name, None) or getattr(transforms, name, None)
    bases = (dist.Distribution, transforms.Transform)
    return found if isinstance(found, type) and issubclass(found, bases) else None


def _on_host(leaf: Any) -> Any:
    return np.asarray(leaf, dtype=np.float64) if np.ndim(leaf) else float(leaf)
