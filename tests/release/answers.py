"""What a program can ask of a saved fit, through public names alone."""

import jax.numpy as jnp
import numpy as np

import bayes_stpca as bs


def decaying(t1, t2, rate):
    """The function of the saved fit with a `Custom` kernel."""
    return jnp.exp(-rate * jnp.abs(t1 - t2).sum())


def new_samples(fit, released):
    """The samples that the release was asked about; labelled like the first few, where need be."""
    values = np.array(released["new"], dtype=float)
    if not released.get("is_labelled"):
        return values
    return fit.idata["observed_data"].to_dataset()["X"][: len(values)].copy(data=values)


def numbers(fit, new):
    """Answers that depend on the saved draws alone, as nested lists."""
    given = {name: getattr(fit, name)(new).values for name in ("denoise", "log_predictive")}
    given["transform"] = fit.transform(new).values
    given["log_predictive by draw"] = fit.log_predictive(new, draws=True).values[0, 0]
    summary = fit.summary()
    given |= {f"summary {row}": summary.loc[row, ["mean", "sd"]].values for row in summary.index}
    given |= {f"diagnostics {name}": value for name, value in fit.diagnostics.items()}
    given |= {f"mode {name}": float((value**2).sum()) for name, value in fit.mode.items()}
    for name in ("signal_variance", "nugget", "length", "alpha", "rate"):
        value = getattr(fit.kernel, name, None)
        if isinstance(value, float | dict):
            given[f"kernel {name}"] = list(value.values()) if isinstance(value, dict) else value
    if isinstance(fit.model, bs.GsPPCA):
        given["selected"] = fit.selected().values
    return {name: np.asarray(value, dtype=float).tolist() for name, value in given.items()}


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
