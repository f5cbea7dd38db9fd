"""The results as Markdown, each beside its target."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks.machine import CORES

Result = dict[str, Any]
Results = dict[str, Result]
Row = tuple[str, ...]

# By case: its title, and the most seconds and GB that it may take.
_LIMITS = {
    "thesis": ("Thesis benchmark, first fit", 12, None),
    "warm": ("Thesis benchmark, median warm fit", 4, None),
    "block": ("Thesis benchmark, block Laplace with tuning", 10, None),
    "faims": ("Whole scans", 60, 2),
    "faims-masked": ("Half of the pixels masked", 300, 4),
    "nmr": ("NMR", 90, None),
    "faims-10x": ("Large grid", None, None),
    "spectrum": ("Short spectrum", None, None),
    "spectrum-10x": ("Long spectrum", None, None),
    "samples-10x": ("Ten times the samples", 600, 4),
    "help": ("`bayes-stpca --help`", 0.5, None),
    "vem": ("`vem`, warm, N = 40, d = 200", 1, None),
    "calibration": ("Calibration", 180, None),
}
_GROWTH, _OVER_TEXTBOOK, _OVER_EXPERT = 15, 1000, 100
_PEERS = {"numpyro": "NumPyro", "stan": "Stan"}
_TEXTBOOK_GRADIENTS, _TEXTBOOK_DRAWS = 255, 4000  # For each draw; kept in a default run.
_TRUSTED_R_HAT, _TRUSTED_ESS = 1.05, 100

_METHOD = f"""\
ESS is the smallest bulk ESS of the free hyper-parameters and the eigenvalues of WᵀW. Every sampler
has the same data, priors and cores, in float64. Our time is the whole `nuts` call, warm on new data
or the first of its process. An expert peer's time is its warm-up and draws, stopped at a cap; its
compilation includes its set-up. The textbook peers cannot finish, so only their gradients are timed
and their rows are extrapolated: {_TEXTBOOK_DRAWS:,} warm-up iterations and as many draws on \
{CORES} cores, assuming
{_TEXTBOOK_GRADIENTS} gradients for each and every draw independent. The same without warm-up is \
the textbook ceiling."""


def markdown(results: Results, *, smoke: bool) -> str:
    """Every table for which there are results."""
    done = {name: found for name, found in results.items() if not _why_not(found)}
    if "thesis" in done:
        done["warm"] = done["thesis"]["warm"]
    figures = [*_costs(done), *_growths(done), *_speed_ups(done)]
    samplers, by_phase = list(_samplers(done)), list(_phases(done))
    phases = next((list(found["phases"]) for found in done.values() if "phases" in found), [])
    parts = [
        "**Smoke run: the sizes are tiny, and the figures mean nothing.**" if smoke else "",
        _table("Case|Measured|Target|Reliable|Met", figures),
        _table(
            "Sampler|Chains x draws|Gradients a draw|ms a gradient|R-hat|Divergences|ESS|Seconds"
            "|ESS/s|With compilation|Without warm-up",
            samplers,
        ),
        _METHOD if samplers else "",
        _table("Peer|Log of|Our mean|Its mean|Gap in sds|In Monte Carlo errors", _gaps(done)),
        _table("|".join(["Seconds", *phases]), by_phase),
        "\n".join(f"- {note}" for note in _notes(results)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _costs(done: Results) -> Iterator[Row]:
    for name, (title, seconds, gigabytes) in _LIMITS.items():
        if not (found := done.get(name)):
            continue
        # The help's process is not the one whose memory is measured.
        peak = found.get("peak_bytes", 0) / 1e9 if name not in ("help", "vem") else 0
        reliable = found.get("reliable")
        met = found["seconds"] <= (seconds or math.inf) and peak <= (gigabytes or math.inf)
        yield (
            title + (f" ({found['data']})" if "data" in found else ""),
            f"{_number(found['seconds'])} s" + (f", {peak:.2f} GB" if peak else ""),
            (f"≤ {seconds} s" if seconds else "") + (f", ≤ {gigabytes} GB" if gigabytes else ""),
            "" if reliable is None else _yes(reliable),
            _yes(met and reliable is not False) if seconds else "",
        )


def _growths(done: Results) -> Iterator[Row]:
    for name, title in (("faims", "on a grid"), ("spectrum", "in a spectrum")):
        if (small := done.get(name)) and (large := done.get(f"{name}-10x")):
            time, memory = (large[key] / small[key] for key in ("seconds", "peak_bytes"))
            reliable = small["reliable"] and large["reliable"]
            yield (
                f"Ten times the features {title}",
                f"time x {time:.1f}, memory x {memory:.1f}",
                f"≤ x {_GROWTH}",
                _yes(reliable),
                _yes(reliable and max(time, memory) <= _GROWTH),
            )


def _speed_ups(done: Results) -> Iterator[Row]:
    if not (ours := done.get("thesis-warm")):
        return
    for style, title, rate, target in (
        ("textbook", "the highest textbook ceiling", _ceiling, _OVER_TEXTBOOK),
        ("expert", "the fastest expert model", _rate, _OVER_EXPERT),
    ):
        if peers := _peers(done, style):
            label, peer = max(peers.items(), key=lambda item: rate(item[1]))
            ratio = _rate(ours) / rate(peer)
            is_rough = style == "expert" and not _has_mixed(peer)
            yield (
                f"Warm ESS per second, over {title} ({label})",
                f"x {_number(ratio)}" + (" (rough: the peer mixed too little)" if is_rough else ""),
                f"≥ x {target:,}",
                _yes(ours["reliable"]),
                _yes(ours["reliable"] and ratio >= target),
            )


def _samplers(done: Results) -> Iterator[Row]:
    def mixing(found: Result) -> Row:
        gradient = found.get("gradient_seconds")
        return (
            f"{found['chains']} x {found['draws']:,}",
            _number(found["gradients_per_draw"]),
            _number(1e3 * gradient) if gradient else "",
            f"{found['r_hat']:.3f}",
            str(found["divergences"]),
            *map(_number, (found["ess"], found["seconds"], _rate(found))),
        )

    if ours := done.get("thesis-warm"):
        first = _number(_rate(done["thesis"])) if "thesis" in done else ""
        yield "bayes-stpca", *mixing(ours), first, ""
    for label, peer in _peers(done, "expert").items():
        times = peer["seconds"] + peer["compilation_seconds"], peer["sampling_seconds"]
        yield f"{label}, expert", *mixing(peer), *(_number(peer["ess"] / t) for t in times)
    for label, peer in _peers(done, "textbook").items():
        seconds = 2 * _TEXTBOOK_DRAWS / _ceiling(peer)
        rates = (_TEXTBOOK_DRAWS / t for t in (seconds, seconds + peer["compilation_seconds"]))
        cost = f"{_TEXTBOOK_GRADIENTS} (assumed)", _number(1e3 * peer["gradient_seconds"])
        figures = map(_number, (_TEXTBOOK_DRAWS, seconds, *rates, _ceiling(peer)))
        yield f"{label}, textbook (extrapolated)", "", *cost, "", "", *figures


def _gaps(done: Results) -> Iterator[Row]:
    if not (reference := done.get("thesis-warm") or done.get("thesis")):
        return
    for label, peer in _peers(done, "expert").items():
        for name, ours in reference["quantities"].items():
            its = peer["quantities"][name]
            gap = its["log_mean"] - ours["log_mean"]
            error = math.hypot(its["log_mean_error"], ours["log_mean_error"])
            means = (f"{found['log_mean']:.3f}" for found in (ours, its))
            yield label, f"`{name}`", *means, f"{gap / ours['log_sd']:+.2f}", f"{gap / error:+.1f}"


def _phases(done: Results) -> Iterator[Row]:
    for name, (title, *_) in _LIMITS.items():
        if "phases" in done.get(name, ()):
            yield title, *(f"{seconds:.2f}" for seconds in done[name]["phases"].values())


def _notes(results: Results) -> Iterator[str]:
    if seconds := results.get("thesis", {}).get("import_seconds"):
        yield f"Imports take {seconds:.1f} s more, once for each process."
    for name, found in results.items():
        yield from (f"`{name}`: {problem}" for problem in found.get("problems", ()))
        if reason := _why_not(found):
            yield f"`{name}` has no figure: {reason}."
    yield from sorted({f"Stan: {r['version']}." for r in results.values() if "version" in r})
    yield from sorted({f"Measured on {r['date']} with {r['machine']}." for r in results.values()})


def _peers(done: Results, style: str) -> Results:
    return {
        label: done[key] for peer, label in _PEERS.items() if (key := f"{peer}-{style}") in done
    }


def _why_not(found: Result) -> str | None:
    return found.get("failed") or found.get("skipped")


def _has_mixed(found: Result) -> bool:
    return found["r_hat"] <= _TRUSTED_R_HAT and found["ess"] >= _TRUSTED_ESS


def _rate(found: Result) -> float:
    return found["ess"] / found["seconds"]


def _ceiling(found: Result) -> float:
    return CORES / (_TEXTBOOK_GRADIENTS * found["gradient_seconds"])


def _yes(condition: bool) -> str:
    return "yes" if condition else "**no**"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(header: str, rows: Iterable[Row]) -> str:
    names = header.split("|")
    lines = [f"| {' | '.join(row)} |" for row in (names, ["---"] * len(names), *rows)]
    return "\n".join(lines) if len(lines) > 2 else ""
