"""The public names, their arguments and the command line's flags, as plain JSON."""

import dataclasses
import inspect

import typer.main

import bayes_stpca as bs
from bayes_stpca.cli.app import app


def arguments(function):
    """By name: its position, if it may be given by one, and its default, if it has one."""
    found = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name.startswith("_"):
            continue
        found[parameter.name] = described = {}
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            described["position"] = position
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            described["default"] = "any"
        elif parameter.default is not parameter.empty:
            described["default"] = repr(parameter.default)
    return found


def members(cls):
    """The public attributes of a class, without those that scikit-learn or Python supply."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith(bs.__name__)]
    names = {name for base in ours for name in vars(base)}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    return sorted(name for name in names if not name.startswith("_"))


def commands():
    """By command, its arguments in order and its flags, with their defaults."""
    found = {}
    for name, command in typer.main.get_command(app).commands.items():
        found[name] = flags = {}
        for parameter in command.params:
            is_argument = parameter.param_type_name == "argument"
            position = sum(not flag.startswith("-") for flag in flags)
            for flag in [f"argument {position}"] if is_argument else parameter.opts:
                flags[flag] = {
                    "default": repr(parameter.default),
                    "required": parameter.required,
                    "takes_value": not getattr(parameter, "is_flag", False),
                    "repeats": parameter.multiple or parameter.nargs == -1,
                }
    return found
