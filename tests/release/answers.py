"""What a program can ask of a saved fit, through public names alone."""

import jax.numpy as jnp
import numpy as np

import bayes_stpca as bs


def decaying(t1, t2, rate):
    """The function of the saved fit with a `Custom` kernel."""
    return jnp.exp(-rate * jnp.abs(t1 - t2).sum())


def numbers(fit, new):
    """Answers that depend on the saved draws alone, as nested lists."""
    found = {name: getattr(fit, name)(new).values for name in ("denoise", "log_predictive")}
    found["transform"] = fit.transform(new).values
    found["log_predictive by draw"] = fit.log_predictive(new, draws=True).values[0, 0]
    summary = fit.summary()
    found |= {f"summary {row}": summary.loc[row, ["mean", "sd"]].values for row in summary.index}
    found |= {f"diagnostics {name}": value for name, value in fit.diagnostics.items()}
    found |= {f"mode {name}": float((value**2).sum()) for name, value in fit.mode.items()}
    for name in ("signal_variance", "nugget", "length", "alpha", "rate"):
        value = getattr(fit.kernel, name, None)
        if isinstance(value, float | dict):
            found[f"kernel {name}"] = list(value.values()) if isinstance(value, dict) else value
    if isinstance(fit.model, bs.GsPPCA):
        found["selected"] = fit.selected().values
    return {name: np.asarray(value, dtype=float).tolist() for name, value in found.items()}


def words(fit):
    """What the fit says it is, and the dimensions of its variables by group."""
    return {
        "model": type(fit.model).__name__,
        "n_components": fit.model.n_components,
        "kernel": type(fit.kernel).__name__,
        "method": fit.method,
        "reliable": fit.reliable,
    } | {
        f"{group}/{name}": list(variable.dims)
        for group, node in fit.idata.children.items()
        for name, variable in node.data_vars.items()
    }
