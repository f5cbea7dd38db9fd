"""What is run, at what size, and for how long at most."""

from typing import Any, NamedTuple

_TEXTBOOK_SHARE = 1 / 8  # Of the cap: it only has its gradients timed.
_PEERS = ("numpyro", "stan")
# How many times as fast as the release each of these cases should be.
AGAINST_RELEASE = {
    "thesis": None,
    "demo": 3,
    "comparison": 3,
    "calibration": 3,
    "faims": 2,
    "faims-masked": 2,
    "samples-10x": 3,
    "sparse-scans": 3,
}


class Case(NamedTuple):
    function: str  # As "module:name" under `benchmarks`, so that listing cases imports nothing.
    options: dict[str, Any]
    limit: float = 300  # Seconds after which it is stopped, and reported as failed.
    on: str = "today"  # Or "release", or "latest" for today's code on the newest libraries.


def cases(*, cap: float, smoke: bool, nmr: str | None, scans: str | None) -> dict[str, Case]:
    """By name, with the headline first, and each case of the release after today's."""

    def faims(n: int, shape: tuple[int, int], k: int, limit: int, **options: bool) -> Case:
        if smoke:
            n = n // 8
            shape = (shape[0] // 16 + 4, shape[1] // 16 + 4)
            k = 2
        return Case("ours:faims", {"n_samples": n, "shape": shape, "k": k, **options}, limit)

    def spectra(points: int, limit: int, file: str | None = None, **options: bool) -> Case:
        n, points, k = (8, points // 50, 2) if smoke else (50, points, 5)
        size = {"n_samples": n, "points": points}
        return Case("ours:spectra", {"k": k, "file": file, **size, **options}, limit)

    def expert(peer: str, lengths: int) -> Case:
        return Case(f"peers.in_{peer}:expert", {"cap": cap, "lengths": lengths}, cap + 600)

    repeats = {"repeats": 1 if smoke else 5}
    textbook = {"cap": cap * _TEXTBOOK_SHARE}
    sparse = {"file": scans, "shape": (8, 10) if smoke else (120, 180)}
    own = {
        "thesis": Case("ours:thesis", repeats),
        "thesis-latest": Case("ours:thesis", repeats, on="latest"),
        "thesis-warm": Case("ours:thesis_warm", {"lengths": 1}),
        "thesis-warm-2": Case("ours:thesis_warm", {"lengths": 2}),
        **{f"{p}-textbook": Case(f"peers.in_{p}:textbook", textbook, 700) for p in _PEERS},
        **{f"{p}-expert": expert(p, 1) for p in _PEERS},
        **{f"{p}-expert-2": expert(p, 2) for p in _PEERS},
        "small-sets": Case("small_sets:spread", {"count": 2 if smoke else 40}, 1800),
        "block": Case("ours:block", {}),
        "help": Case("commands:show_help", repeats),
        "vem": Case("ours:vem", repeats),
        "demo": Case("commands:demo", {}, 900),
        "comparison": Case("ours:comparison", {"most": 2 if smoke else 8}, 1200),
        "calibration": Case("ours:calibration", {"replicates": 20 if smoke else 200}, 1200),
        "nmr": spectra(4250, 300, nmr),
        "faims": faims(64, (512, 51), 6, 300),
        "faims-masked": faims(64, (512, 51), 6, 1200, masked=True),
        "spectrum": spectra(4000, 300),
        "spectrum-10x": spectra(40_000, 1200),
        "options": spectra(2000, 600, all_options=True),
        "options-10x": spectra(20_000, 1800, all_options=True),
        "faims-10x": faims(64, (1024, 255), 6, 1200),
        "samples-10x": faims(640, (80, 25), 4, 1800),
        "sparse-scans": Case("commands:sparse_scans", sparse, 1800),
        "sparse-nmr": spectra(4250, 3600, nmr, sparse=True),
    }
    listed = {}
    for name, case in own.items():
        listed[name] = case
        if name in AGAINST_RELEASE:
            listed[f"{name}-release"] = case._replace(on="release")
    return listed
