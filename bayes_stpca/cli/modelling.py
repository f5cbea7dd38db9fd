"""A model's options as flags of the same names, declared once for every command that fits."""

import functools
from collections.abc import Callable
from typing import Any

from bayes_stpca.cli.flags import Flag, replace_parameter

MODEL = "Model"
NOISE = "Model: noise and units"
DESIGN = "Model: what is known of the samples"

# By the model's argument.
FLAGS = {
    "unequal_components": Flag(bool, MODEL, None, "Let the components differ in size."),
    "smooth_noise": Flag(bool, NOISE, None, "Add noise with the kernel's correlation."),
    "by": Flag(str, NOISE, "DIM", "Give each level, such as a sensor, its own noise and kernel."),
    "robust": Flag(bool, NOISE, None, "Give each sample its own noise scale."),
    "noise_spread": Flag(float, NOISE, "SD", "Fix the sd of the log noise scales."),
    "transformation": Flag(str, NOISE, "NAME", "Transform the data first: log, sqrt or asinh."),
    "knee": Flag(float, NOISE, "X", "Where asinh turns from linear to log; by default estimated."),
    "scale": Flag(str, NOISE, "HOW", "Divide by sds: noise, feature, pareto, or a dimension's."),
    "effects": Flag(list[str], DESIGN, "LIST", "What may move the scores, such as label,batch."),
    "effect_variance": Flag(float, DESIGN, "X", "Fix each effect's relative variance."),
    "drift": Flag(str, DESIGN, "NAME", "A date or number over which the scores drift."),
    "drift_length": Flag(float, DESIGN, "X", "Fix the drift's length, in days for a date."),
    "adjust": Flag(list[str], DESIGN, "LIST", "What to remove from every feature, such as batch."),
}

Command = Callable[..., Any]


def with_model_options(command: Command) -> Command:
    """Replace a command's `modelling` parameter by these flags.

    The command gets those that the user gave, as a dictionary for `choices.model`.
    """

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> Any:
        options = {name: arguments.pop(name, None) for name in FLAGS}
        given = {k: v for k, v in options.items() if v is not None and v is not False}
        for name in given.keys() & {"effects", "adjust"}:
            words = (word.strip() for text in given[name] for word in text.split(","))
            given[name] = list(filter(None, words))
        return command(**arguments, modelling=given)

    return replace_parameter(wrapper, "modelling", FLAGS, off=False)
