"""The results as Markdown, each beside its target."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks.cases import AGAINST_RELEASE
from benchmarks.machine import CORES
from benchmarks.release import COMMIT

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
    "calibration": ("`calibrate`", 180, None),
    "demo": ("`bayes-stpca run`, the demo", None, None),
    "comparison": ("`compare_models` on the thesis benchmark", None, None),
    "options": ("Every option", None, None),
    "options-10x": ("Every option, ten times the features", None, None),
    "sparse-scans": ("SpStPCA by `run`", None, None),
    "sparse-nmr": ("SpStPCA by NUTS", None, None),
    "wine-fit": ("The wine e-nose with every option", None, None),
    "smellnet-fit": ("SmellNet with every option", None, None),
    "wine-analyse": ("`analyse` on the wine e-nose", None, None),
    "smellnet-analyse": ("`analyse` on SmellNet", None, None),
    "breath-analyse": ("`analyse` on the breath e-nose", None, None),
    "breath-gaps": ("The breath e-nose with gaps", None, None),
}
_GROWTHS = {  # By the smaller case: the most by which time and memory may grow.
    "faims": ("on a grid", 15),
    "spectrum": ("in a spectrum", 15),
    "options": ("with every option", 12),
}
_OVER_TEXTBOOK = 1000
_OVER_EXPERT = 100
_LEAST_ESS_SHARE = 0.8
_AMPLE_ESS = 1000
_SECOND_RUN = 1.4
_FIRST_FINDINGS = 15
_NEWEST_JAX = 1.3
_SPARSE_ERROR = 0.5
_SPARSE_NMR = 2
_SLOWEST_SMALL = 4
_LENGTHS = {"": "one length", "-2": "two lengths"}  # By the ending of a case's name.
_PEERS = {"numpyro": "NumPyro", "stan": "Stan"}
_TEXTBOOK_GRADIENTS = 255  # For each draw.
_TEXTBOOK_DRAWS = 4000  # That a default run keeps.
_TRUSTED_R_HAT = 1.05
_TRUSTED_ESS = 100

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
    figures = [*_costs(done), *_growths(done), *_speed_ups(done), *_ratios(done)]
    samplers = list(_samplers(done))
    by_phase = list(_phases(done))
    phases = next((list(found["phases"]) for found in done.values() if "phases" in found), [])
    parts = [
        "**Smoke run: the sizes are tiny, and the figures mean nothing.**" if smoke else "",
        _table("Case|Measured|Target|Reliable|Met", figures),
        _table(
            f"Against {COMMIT}|Its seconds|Ours|Times as fast|Target|Its GB|Ours|Its ESS|Ours"
            "|Verdict no worse|Met",
            _against_release(done),
        ),
        _table(
            "Sampler|Chains x draws|Gradients a draw|ms a gradient|R-hat|Divergences|ESS|Seconds"
            "|ESS/s|With compilation|Without warm-up",
            samplers,
        ),
        _METHOD if samplers else "",
        _table("Peer|Log of|Our mean|Its mean|Gap in sds|In Monte Carlo errors", _gaps(done)),
        _table("|".join(["Seconds", *phases, "gradients alone"]), by_phase),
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
    for name, (title, most) in _GROWTHS.items():
        if (small := done.get(name)) and (large := done.get(f"{name}-10x")):
            time, memory = (large[key] / small[key] for key in ("seconds", "peak_bytes"))
            reliable = small["reliable"] and large["reliable"]
            yield (
                f"Ten times the features {title}",
                f"time x {time:.1f}, memory x {memory:.1f}",
                f"≤ x {most}",
                _yes(reliable),
                _yes(reliable and max(time, memory) <= most),
            )


def _against_release(done: Results) -> Iterator[Row]:
    def row(title: str, old: Result, new: Result, target: float) -> Row:
        ratio = old["seconds"] / new["seconds"]
        agrees = new.get("reliable", True) or not old["reliable"]
        met = ratio >= target and new.get("reliable", True)
        met &= new.get("ess_bulk", 0) >= min(_LEAST_ESS_SHARE * old.get("ess_bulk", 0), _AMPLE_ESS)
        return (
            title,
            *(_number(found["seconds"]) for found in (old, new)),
            f"{ratio:.2f}",
            f"≥ {target}",
            *(f"{found['peak_bytes'] / 1e9:.2f}" for found in (old, new)),
            *(_number(found["ess_bulk"]) if "ess_bulk" in found else "" for found in (old, new)),
            _yes(agrees),
            _yes(met),
        )

    for name, target in AGAINST_RELEASE.items():
        if (new := done.get(name)) and (old := done.get(f"{name}-release")):
            yield row(_LIMITS[name][0], old, new, target)
            if "second_seconds" in new:
                again = (found | {"seconds": found["second_seconds"]} for found in (old, new))
                yield row("The same, a second run", *again, _SECOND_RUN)
            if "first_seconds" in new:
                first = new | {"seconds": new["first_seconds"]}
                yield row("Its first findings, against the whole run", old, first, _FIRST_FINDINGS)
            if "warm" in new:
                warm = (found | found["warm"] for found in (old, new))
                yield row("The same, warm", *warm, target)


def _ratios(done: Results) -> Iterator[Row]:
    def row(title: str, value: float, most: float, found: Result) -> Row:
        met = found["reliable"] and value <= most
        return title, f"{value:.2f}", f"≤ {most}", _yes(found["reliable"]), _yes(met)

    if (usual := done.get("thesis")) and (newest := done.get("thesis-latest")):
        for title, old, new in (("first", usual, newest), ("warm", usual["warm"], newest["warm"])):
            ratio = new["seconds"] / old["seconds"]
            yield row(f"Time on the newest libraries over these, {title}", ratio, _NEWEST_JAX, new)
    if small := done.get("small-sets"):
        ratio = small["slowest_over_median"]
        title = "The slowest small set over its kind's median"
        yield title, f"{ratio:.2f}", f"≤ {_SLOWEST_SMALL}", "", _yes(ratio <= _SLOWEST_SMALL)
    if scans := done.get("sparse-scans"):
        yield row(
            "SpStPCA's evidence error, in nats", scans["evidence_error"], _SPARSE_ERROR, scans
        )
        if nmr := done.get("sparse-nmr"):
            ratio = nmr["seconds"] / scans["seconds"]
            yield row("SpStPCA's time on spectra over that on scans", ratio, _SPARSE_NMR, nmr)


def _speed_ups(done: Results) -> Iterator[Row]:
    for style, ending, title, rate, target in (
        ("textbook", "", "the highest textbook ceiling", _ceiling, _OVER_TEXTBOOK),
        *(("expert", end, "the fastest expert model", _rate, _OVER_EXPERT) for end in _LENGTHS),
    ):
        if (ours := done.get(f"thesis-warm{ending}")) and (peers := _peers(done, style + ending)):
            label, peer = max(peers.items(), key=lambda item: rate(item[1]))
            ratio = _rate(ours) / rate(peer)
            is_rough = style == "expert" and not _has_mixed(peer)
            yield (
                f"Warm ESS per second with {_LENGTHS[ending]}, over {title} ({label})",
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

    for ending, lengths in _LENGTHS.items():
        if ours := done.get(f"thesis-warm{ending}"):
            first = done.get(f"thesis{ending}")
            yield (
                f"bayes-stpca, {lengths}",
                *mixing(ours),
                _number(_rate(first)) if first else "",
                "",
            )
        for label, peer in _peers(done, f"expert{ending}").items():
            times = peer["seconds"] + peer["compilation_seconds"], peer["sampling_seconds"]
            rates = (_number(peer["ess"] / t) for t in times)
            yield f"{label}, expert, {lengths}", *mixing(peer), *rates
    for label, peer in _peers(done, "textbook").items():
        seconds = 2 * _TEXTBOOK_DRAWS / _ceiling(peer)
        rates = (_TEXTBOOK_DRAWS / t for t in (seconds, seconds + peer["compilation_seconds"]))
        cost = f"{_TEXTBOOK_GRADIENTS} (assumed)", _number(1e3 * peer["gradient_seconds"])
        figures = map(_number, (_TEXTBOOK_DRAWS, seconds, *rates, _ceiling(peer)))
        yield f"{label}, textbook (extrapolated)", "", *cost, "", "", *figures


def _gaps(done: Results) -> Iterator[Row]:
    for ending, lengths in _LENGTHS.items():
        quantities = done.get(f"thesis-warm{ending}", {}).get("quantities", {})
        for (label, peer), (name, ours) in itertools.product(
            _peers(done, f"expert{ending}").items(), quantities.items()
        ):
            its = peer["quantities"][name]
            gap = its["log_mean"] - ours["log_mean"]
            error = math.hypot(its["log_mean_error"], ours["log_mean_error"])
            means = (f"{found['log_mean']:.3f}" for found in (ours, its))
            gaps = f"{gap / ours['log_sd']:+.2f}", f"{gap / error:+.1f}"
            yield f"{label}, {lengths}", f"`{name}`", *means, *gaps


def _phases(done: Results) -> Iterator[Row]:
    for name, (title, *_) in _LIMITS.items():
        if "phases" in done.get(name, ()):
            times = *done[name]["phases"].values(), done[name]["gradients_alone"]
            yield title, *(f"{seconds:.2f}" for seconds in times)


def _notes(results: Results) -> Iterator[str]:
    if seconds := results.get("thesis", {}).get("import_seconds"):
        yield f"Imports take {seconds:.1f} s more, once for each process."
    for name, found in results.items():
        yield from (f"`{name}`: {problem}" for problem in found.get("problems", ()))
        if reason := _why_not(found):
            yield f"`{name}` has no figure: {reason}."
    yield from sorted({f"Stan: {r['version']}." for r in results.values() if "version" in r})
    measured = (found for found in results.values() if "machine" in found)
    yield from sorted({f"Measured on {r['date']} with {r['machine']}." for r in measured})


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
