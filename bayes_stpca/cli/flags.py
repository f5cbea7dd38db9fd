"""Sets of flags that several commands share, each of which reaches a command as one dictionary."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

import typer


class Flag(NamedTuple):
    """What the help shows of an option."""

    kind: Any
    panel: str
    placeholder: str | None
    help: str


def replace_parameter(
    wrapper: Callable[..., Any], name: str, flags: Mapping[str, Flag], off: bool | None = None
) -> Callable[..., Any]:
    """Show Typer the flags in place of one parameter. A switch that is not given is `off`."""
    signature = inspect.signature(wrapper, eval_str=True)
    parameters = []
    for parameter in signature.parameters.values():
        is_replaced = parameter.name == name
        parameters += [_parameter(*f, off) for f in flags.items()] if is_replaced else [parameter]
    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _parameter(name: str, flag: Flag, off: bool | None) -> inspect.Parameter:
    spelling = f"--{name.replace('_', '-')}"
    option = typer.Option(
        spelling, help=flag.help, metavar=flag.placeholder, rich_help_panel=flag.panel
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=off if flag.kind is bool else None,
        annotation=Annotated[flag.kind | None, option],
    )
