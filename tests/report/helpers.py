"""Reading pages and figures back, and fits of any layout that need no compilation."""

from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import pandas as pd
import xarray as xr

import bayes_stpca as bs
from bayes_stpca import kernels
from tests.cases import traces

AWKWARD = ["<script>", "$x_{", "_$a^$"]


class Page(HTMLParser):
    """A report's text, elements, figures and code."""

    def __init__(self, path):
        super().__init__()
        self.elements, self.parts = [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = "".join(part for tag, part in self.parts if tag != "style")
        self.code = "".join(part for tag, part in self.parts if tag == "code")
        self.figures = {attrs["id"] for tag, attrs in self.elements if tag == "figure"}

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.parts.append((self.elements[-1][0] if self.elements else "", data))


def titles(figure):
    """Of each panel."""
    return [cell.get_label() for cell in figure.subfigs]


def laid_out(coords, dims, shape):
    """The 30 features of the usual traces, laid out otherwise."""
    base = traces()
    labels = {"label": base["label"].variable}
    return xr.DataArray(base.values.reshape(-1, *shape), labels | coords, ("sample", *dims))


def quick_fit(data, k=2, **options):
    """PPCA by Laplace, whose one compilation serves every layout of as many features."""
    model = bs.StPCA(k, kernels.Independent())
    return bs.laplace(model, data, draws=120, progress=False, **options)


def skewed_calibration():
    """What `calibrate` gives, with known ranks."""
    ranks = pd.DataFrame({"even": np.arange(100), "skewed": np.arange(100) // 2})
    table = pd.DataFrame({"p_value": [1, 1e-9], "passed": [True, False]}, ranks.columns)
    return SimpleNamespace(
        passed=False, method="nuts", table=table, ranks=ranks, draws=99, notes=["A note."]
    )


def cells(axes):
    """The values that an image or scattered points show."""
    return np.ma.filled(axes.collections[0].get_array(), np.nan)
