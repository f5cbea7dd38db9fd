"""A look at the data before any fit. Nothing here imports JAX, so that it takes seconds."""

from collections.abc import Iterable

import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca._files import atomic
from bayes_stpca._text import printable
from bayes_stpca.analysis.folder import Folder
from bayes_stpca.cli.console import DONE, say
from bayes_stpca.data.anomalies import anomalies, constant_features
from bayes_stpca.data.artefacts import artefacts
from bayes_stpca.data.column_notes import column_notes
from bayes_stpca.data.columns import column_names
from bayes_stpca.data.describe import describe
from bayes_stpca.data.features import labelled
from bayes_stpca.data.observations import Observations

PICTURE = "data.png"


def show(data: xr.DataArray, used: Iterable[str] = ()) -> None:
    """Print what was read, with the values of the roles and of the columns in `used`."""
    first, *rest = describe(data, used)
    say(f"Read {first}", *(f"  {line}" for line in rest))


def inspect(data: xr.DataArray, folder: Folder, name: str) -> int:
    """Print what was read and what would mislead a fit, and draw the samples."""
    from bayes_stpca.report.overview import overview

    # These lines go into no report, and are how a misread column is noticed.
    show(data, column_names(data))
    data = labelled(data)
    notes = artefacts(data)
    others = [name for name in (*column_names(data), "sample") if name != "label"]
    notes += column_notes(data, others)
    try:
        observations = Observations.of(data, center=True, scale=None)
        notes += anomalies(observations) + constant_features(observations)
    except InputError as refusal:
        notes.append(f"A fit would be refused. {refusal}")
    for note in notes or ["Nothing was found that would mislead a fit."]:
        say(f"Note: {printable(note)}")
    with atomic(folder.path / name) as temporary:
        overview(data).savefig(temporary, format="png", dpi=150)
    say(f"Wrote {folder.path / name}")
    return DONE
