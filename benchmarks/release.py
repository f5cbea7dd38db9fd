"""The release that today's code is timed against, on the same libraries."""

import subprocess
from pathlib import Path

COMMIT = "9a27b88"
ROOT = Path(__file__).parent.parent


def install(folder: str) -> None:
    """Put the release's package there, from this repository's history."""
    archive = subprocess.check_output(["git", "archive", COMMIT, "bayes_stpca"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


def is_imported() -> bool:
    """Whether this process runs the release, of which only the public names may be used."""
    import bayes_stpca

    return not Path(bayes_stpca.__file__).is_relative_to(ROOT)
