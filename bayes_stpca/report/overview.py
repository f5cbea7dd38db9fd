"""The figure of the data as read, which needs no fit, and the classes that colour samples."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from bayes_stpca.data.features import Features
from bayes_stpca.data.labellings import classes, labellings
from bayes_stpca.report import sheet
from bayes_stpca.report.canvas import Canvas, Scale
from bayes_stpca.report.sheet import COLOURS, Sheet

_MAX_TRACES = 60
_MAX_DATA_IMAGES = 6


def overview(array: xr.DataArray) -> Figure:
    """Up to 60 traces coloured by label, or the mean image of each label."""
    features = Features.of(array)
    canvas = Canvas(features)
    label = value_label(array)
    values = features.flatten(array.values)
    by = next(iter(labellings(array)), None)
    names, codes = classes(array, by)
    if len(names) > len(COLOURS):
        names, codes = classes(array, None)
    if not canvas.is_line:
        if len(names) * len(canvas.levels) > _MAX_DATA_IMAGES:
            names, codes = classes(array, None)
        means = [pd.DataFrame(values[codes == i]).mean().to_numpy() for i in range(len(names))]
        page = canvas.sheet(len(names) + (len(values) > 1))
        scale = Scale.of(means)
        for name, mean in zip(names, means, strict=True):
            canvas.show(page, mean, f"Mean of {name or 'the samples'}", label, scale=scale)
        if len(values) > 1:
            canvas.show(page, pd.DataFrame(values).std().to_numpy(), "Sd of the samples", label)
        return page.figure
    entries = {name: sheet.swatch(COLOURS[i]) for i, name in enumerate(names) if name}
    page = Sheet(len(canvas.levels) + sheet.key_cells([*entries]), wide=canvas.is_wide)
    # Evenly through the classes, so that each has its share.
    count = min(len(values), _MAX_TRACES)
    some = np.argsort(codes, kind="stable")[np.linspace(0, len(values) - 1, count).astype(int)]
    some = np.random.default_rng(0).permutation(some)  # So that no class hides the others.
    rows = canvas.arrange(values[some])
    title = f"{count} of {len(values)} samples" if count < len(values) else "All samples"
    for level in range(len(canvas.levels)):
        axes = canvas.panel(page, canvas.titled(title, level), label)
        for row, code in zip(rows[:, level], codes[some], strict=True):
            canvas.lines(axes, row[None], COLOURS[code], alpha=0.6, lw=0.6)
    page.key(page.figure.axes, entries, by or "")
    return page.figure


def value_label(array: xr.DataArray) -> str:
    return f"value ({array.attrs.get('units', 'data units')})"
