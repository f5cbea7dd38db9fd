"""Whether a sampler's draws can be trusted, and if not, why and what to do."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayes_stpca.models.base import Model
from bayes_stpca.results import statistics
from bayes_stpca.results.layout import by_feature, invariants
from bayes_stpca.targets.base import TABLE_TOLERANCE

MAX_R_HAT = 1.01
MIN_ESS_PER_CHAIN = 100
MAX_DIVERGENT_SHARE = 0.001
MIN_BFMI = 0.3
# Nats. It is reached at a step of 0.7 sd, which widens a shape parameter's sd by 2%.
MAX_LATTICE_ERROR = 0.02
# A probability by feature must pass both of these to be flagged.
MAX_CHAIN_GAP = 0.2
MAX_CHAIN_ERRORS = 5.0


class Verdict(NamedTuple):
    """The sampler's diagnostics."""

    figures: dict[str, float]
    slow_mixing: list[str]  # Problems that more draws may cure.
    faults: list[str]  # Problems that they will not.
    notes: list[str]  # Worth knowing, but no reason for distrust.

    @property
    def needs_more_draws(self) -> bool:
        """Whether nothing else is wrong."""
        return bool(self.slow_mixing and not self.faults)

    def summary(self) -> str:
        """The figures of whichever sampler ran, as one phrase."""
        line = "R-hat {r_hat:.3f}, bulk ESS {ess_bulk:.0f}, tail ESS {ess_tail:.0f}"
        if "divergences" in self.figures:
            line += ", {divergences} divergences, BFMI {bfmi:.2f}"
        if "lattice_error" in self.figures:
            line += ", lattice error {lattice_error:.1g} nat"
        return line.format_map(self.figures)


def judge(model: Model, tree: xr.DataTree) -> Verdict:
    """Judge the quantities that no rotation of the components changes."""
    posterior = tree["posterior"].to_dataset()
    stats = tree["sample_stats"].to_dataset()
    quantities = invariants(model, posterior) | {"the log density": stats["lp"].values}
    verdict = judge_mixing(quantities)
    if "diverging" in stats:
        _judge_trajectories(verdict, stats)
    if "lattice_error" in tree.attrs:
        _judge_lattice(verdict, float(tree.attrs["lattice_error"]))
    for name in by_feature(model):
        _judge_agreement(verdict, name, tree["feature_summary"].to_dataset())
    return verdict


def table_problems(error: float) -> list[str]:
    """Flag a table that is too far from the direct formula."""
    if error < TABLE_TOLERANCE:
        return []
    fault = f"is wrong by {error:.2g} nat" if np.isfinite(error) else "does not cover the draws"
    return [
        f"The likelihood's table {fault}, and refining it did not help: fix the kernel's shape, "
        "or give it a narrower prior."
    ]


def judge_mixing(quantities: Mapping[str, np.ndarray]) -> Verdict:
    """Judge (chain, draw) values by R-hat and ESS alone."""
    verdict = Verdict({}, [], [], [])
    names = list(quantities)
    chains = np.array([*quantities.values()])
    count, draws = chains.shape[1:]
    broken = ~np.isfinite(chains).all((0, 2))
    frozen = (np.ptp(chains, axis=2) == 0).any(0) & (draws > 1)
    for fault, where in (("has values that are not finite", broken), ("never moved", frozen)):
        verdict.faults.extend(
            f"Chain {chain} {fault}: try another seed, narrower priors or, with nuts, a higher "
            "target_accept."
            for chain in np.flatnonzero(where)
        )
    r_hat, bulk, tail = statistics.mixing(chains)
    verdict.figures.update(r_hat=r_hat.max(), ess_bulk=bulk.min(), ess_tail=tail.min())
    if draws < MIN_ESS_PER_CHAIN:
        verdict.slow_mixing.append(
            f"{draws} draws a chain are too few to judge convergence or give an ESS of "
            f"{MIN_ESS_PER_CHAIN} a chain: take 1,000, the default."
        )
    if not r_hat.max() <= MAX_R_HAT:
        verdict.slow_mixing.append(
            f"The chains disagree: R-hat is {r_hat.max():.3f} for {names[r_hat.argmax()]}, and "
            f"should be at most {MAX_R_HAT}. Take more draws and warm-up, or fewer components."
        )
    for kind, ess in (("bulk", bulk), ("tail", tail)):
        if not ess.min() >= MIN_ESS_PER_CHAIN * count:
            verdict.slow_mixing.append(
                f"The {kind} ESS is {ess.min():.0f} for {names[ess.argmin()]}, and should be at "
                f"least {MIN_ESS_PER_CHAIN * count}: take more draws."
            )
    return verdict


def _judge_trajectories(verdict: Verdict, stats: xr.Dataset) -> None:
    total = stats["diverging"].size
    divergent = int(stats["diverging"].values.sum())
    saturated = int(stats["reached_max_tree_depth"].values.sum())
    bfmi = statistics.bfmi(stats["energy"].values)
    verdict.figures.update(divergences=divergent, max_tree_depth_reached=saturated, bfmi=bfmi.min())
    if divergent > MAX_DIVERGENT_SHARE * total:
        verdict.faults.append(
            f"{divergent} of {total} draws diverged, so part of the posterior may be missed: raise "
            "target_accept, or use fewer components."
        )
    elif divergent:
        verdict.notes.append(f"{divergent} of {total} draws diverged, which is too few to matter.")
    if bfmi.min() < MIN_BFMI:
        verdict.faults.append(
            f"Chain {bfmi.argmin()} has a BFMI of {bfmi.min():.2f}, below {MIN_BFMI}, so it "
            "explores the tails badly: use narrower priors or fewer components."
        )
    if saturated:
        verdict.notes.append(
            f"{saturated} of {total} draws reached the largest tree depth. That costs efficiency, "
            "which the ESS measures, and not correctness."
        )


def _judge_lattice(verdict: Verdict, error: float) -> None:
    verdict.figures["lattice_error"] = error
    if not error <= MAX_LATTICE_ERROR:
        verdict.faults.append(
            f"The lattice of the kernel's shape is too coarse: its error is {error:.2g} nat, and "
            f"should be at most {MAX_LATTICE_ERROR}. Take more warm-up, or use nuts."
        )


def _judge_agreement(verdict: Verdict, name: str, summary: xr.Dataset) -> None:
    means, errors = (
        summary[f"{name}_{suffix}"].values.reshape(summary.sizes["chain"], -1)
        for suffix in ("by_chain", "error_by_chain")
    )
    gaps = np.abs(means[:, None] - means)
    apart = (gaps > MAX_CHAIN_GAP) & (gaps > MAX_CHAIN_ERRORS * np.hypot(errors[:, None], errors))
    verdict.figures[f"{name}_gap"] = np.nanmax(gaps)
    if apart.any():
        verdict.faults.append(
            f"The chains differ in {name} for {apart.any((0, 1)).sum()} features, by up to "
            f"{gaps[apart].max():.2f}, so they are in different modes: use more components."
        )
