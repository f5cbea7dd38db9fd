import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.read import read

FOLDERS = Path(__file__).parent / "exports" / "folders"
WIDTH = 3.0  # The sd of a simulated peak.


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def assert_refused(source, *fragments, **options):
    """Reading must fail with one sentence that holds each fragment."""
    with pytest.raises(InputError) as caught:
        read(source, **options)
    message = str(caught.value)
    assert [fragment for fragment in fragments if fragment not in message] == [], message
    assert re.fullmatch(r"[^\n]+\.", message) and ". " not in message, message
    return message


def spectra(seed=0, *, x=None, width=WIDTH, reach=None, noise=0.02, components=2, n=30):
    """Four peaks whose heights have some components, and the shift of each sample."""
    generator = np.random.default_rng(seed)
    x = np.arange(200.0) if x is None else x
    shifts = generator.uniform(-1, 1, n) * (3 * width if reach is None else reach)
    loadings = np.array([[1, 0, -0.5, 0.3], [0, 1, 0.4, -0.8]])[:components]
    heights = [1, 0.7, 1.2, 0.9] + 0.2 * generator.normal(size=(n, components)) @ loadings
    distances = x - np.array([[40], [74], [116], [160]]) - shifts[:, None, None]
    values = np.einsum("np,npd->nd", heights, np.exp(-0.5 * (distances / width) ** 2))
    values += noise * generator.normal(size=values.shape)
    return xr.DataArray(values, {"sample": np.arange(n), "x": x}), shifts
