"""What is run, at what size, and for how long at most."""

from typing import Any, NamedTuple

_TEXTBOOK_SHARE = 1 / 8  # Of the cap: it only has its gradients timed.


class Case(NamedTuple):
    function: str  # As "module:name" under `benchmarks`, so that listing cases imports nothing.
    options: dict[str, Any]
    limit: float = 300  # Seconds after which it is stopped, and reported as failed.


def cases(*, cap: float, smoke: bool, nmr: str | None) -> dict[str, Case]:
    """By name, with the headline first and the longest last."""

    def faims(n: int, shape: tuple[int, int], k: int, limit: int, masked: bool = False) -> Case:
        if smoke:
            n, shape, k = n // 8, (shape[0] // 16 + 4, shape[1] // 16 + 4), 2
        return Case("ours:faims", {"n_samples": n, "shape": shape, "k": k, "masked": masked}, limit)

    def spectra(points: int, limit: int, file: str | None = None) -> Case:
        n, points, k = (8, points // 50, 2) if smoke else (50, points, 5)
        return Case("ours:spectra", {"n_samples": n, "points": points, "k": k, "file": file}, limit)

    repeats = {"repeats": 1 if smoke else 5}
    return {
        "thesis": Case("ours:thesis", repeats),
        "thesis-warm": Case("ours:thesis_warm", {}),
        **{
            f"{peer}-{style}": Case(f"peers.in_{peer}:{style}", {"cap": seconds}, seconds + 600)
            for style, seconds in (("textbook", cap * _TEXTBOOK_SHARE), ("expert", cap))
            for peer in ("numpyro", "stan")
        },
        "block": Case("ours:block", {}),
        "help": Case("ours:command_help", repeats),
        "vem": Case("ours:vem", repeats),
        "calibration": Case("ours:calibration", {"replicates": 20 if smoke else 200}, 900),
        "nmr": spectra(4250, 300, nmr),
        "faims": faims(64, (512, 51), 6, 300),
        "faims-masked": faims(64, (512, 51), 6, 600, masked=True),
        "spectrum": spectra(4000, 300),
        "spectrum-10x": spectra(40_000, 1200),
        "faims-10x": faims(64, (1024, 255), 6, 1200),
        "samples-10x": faims(640, (80, 25), 4, 1200),
    }
