"""What is run, at what size, and for how long at most."""

from pathlib import Path
from typing import Any, NamedTuple

_TEXTBOOK_SHARE = 1 / 8  # Of the cap: it only has its gradients timed.
_PEERS = ("numpyro", "stan")
_NO_SLOWER = 0.91  # At most 10% more time.
# How many times as fast as the release each of these cases should be.
AGAINST_RELEASE = {
    "wine-fit": 5,
    "smellnet-fit": 5,
    "wine-analyse": 3,
    "smellnet-analyse": 3,
    "breath-analyse": 3,
    "breath-gaps": 10,
    "spectrum-10x": 4,
    "faims": 1.4,
    "faims-masked": 1.3,
    "demo": 1.2,
    "sparse-nmr": 2,
    "thesis": _NO_SLOWER,
    "block": _NO_SLOWER,
    "help": _NO_SLOWER,
    "vem": _NO_SLOWER,
    "comparison": _NO_SLOWER,
    "calibration": _NO_SLOWER,
    "nmr": _NO_SLOWER,
    "spectrum": _NO_SLOWER,
    "options": _NO_SLOWER,
    "options-10x": _NO_SLOWER,
    "faims-10x": _NO_SLOWER,
    "samples-10x": _NO_SLOWER,
    "sparse-scans": _NO_SLOWER,
}
_ENOSES = {"wine": "enose_wine.npz", "smellnet": "enose_smellnet.npz", "breath": "breath_enose.npz"}


class Case(NamedTuple):
    function: str  # As "module:name" under `benchmarks`, so that listing cases imports nothing.
    options: dict[str, Any]
    limit: float = 300  # Seconds after which it is stopped, and reported as failed.
    on: str = "today"  # Or "release", or "latest" for today's code on the newest libraries.
    lacks: str = ""  # Why it cannot be run, if it cannot.


def cases(
    *, cap: float, smoke: bool, nmr: str | None, scans: str | None, enoses: str | None
) -> dict[str, Case]:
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

    def enose(function: str, name: str, **options: Any) -> Case:
        if smoke:
            smaller = {"k": 1} if "k" in options else {}
            return Case(f"enoses:{function}", {"file": None, **options, **smaller}, 900)
        file = Path(enoses or "", _ENOSES[name])
        lacks = "" if enoses and file.exists() else f"it needs --enoses FOLDER with {file.name}"
        return Case(f"enoses:{function}", {"file": str(file), **options}, 3600, lacks=lacks)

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
        "wine-fit": enose(
            "exact_fit", "wine", k=5, transformation="log", effects=["label", "group"]
        ),
        "smellnet-fit": enose(
            "exact_fit", "smellnet", k=5, transformation="asinh", effects=["label"]
        ),
        **{f"{name}-analyse": enose("analysis", name) for name in _ENOSES},
        "breath-gaps": enose("with_gaps", "breath", k=4),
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
