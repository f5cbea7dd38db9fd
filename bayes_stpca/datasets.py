"""Example data. The public sets are downloaded once from their authors, and checked by SHA-256."""

import json
from importlib.resources import files
from pathlib import Path

import numpy as np
import pooch
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.faims import simulate_faims
from bayes_stpca.data.read import read

__all__ = ["ionvision", "simulated_scans", "smellnet"]

CACHE_VARIABLE = "BAYES_STPCA_DATA"


def simulated_scans(n_samples: int = 20, *, batches: int = 0, seed: int = 0) -> xr.DataArray:
    """Simulated ion-mobility (FAIMS) scans of controls and cases, which need no download.

    Each ion is a plume over compensation voltage and dispersion field. The cases have more of one
    analyte. The scans come from this physical picture, and not from any of the package's models.

    Parameters
    ----------
    n_samples
        The number of scans. Their `label` is "control" and "case" in turn.
    batches
        The number of measuring days, over which another analyte builds up in the instrument. With
        any, the scans have a `batch`.
    seed
        The same seed gives the same scans.

    Returns
    -------
    A DataArray of 32 x 12 images, with the samples first.

    Raises
    ------
    InputError
        If an argument is not a count.

    Examples
    --------
    >>> import bayes_stpca as bs
    >>> bs.datasets.simulated_scans(48, batches=4).shape
    (48, 32, 12)
    """
    return simulate_faims(n_samples, seed=seed, batches=batches)


def ionvision() -> xr.DataArray:
    """Seven differential mobility scans of ethanol, 2-propanol and background air (8 MB).

    Ion current by polarity, separation voltage and compensation voltage. The two scans of each
    alcohol share a `group`. © 2022 Olfactomics Oy, MIT licence.

    Returns
    -------
    A DataArray with the samples first. The files are downloaded once, and kept in the user's cache.

    Examples
    --------
    >>> import bayes_stpca as bs
    >>> bs.datasets.ionvision().shape  # doctest: +SKIP
    (7, 2, 60, 180)
    """
    *scans, annotations = _fetch("ionvision")
    labels = annotations.read_text(encoding="utf-8").split()[1:]
    groups = [
        f"{label}_{labels[: row + 1].count(label)}" if label == "background" else label
        for row, label in enumerate(labels)
    ]
    credit = "© 2022 Olfactomics Oy, github.com/Olfactomics/IonVision-code-examples, MIT licence"
    return _labelled(read(scans), labels, groups).assign_attrs(source="IonVision", credit=credit)


def smellnet() -> xr.DataArray:
    """Six e-nose recordings of each of 50 foods: six gas sensors over the first 512 s (10 MB).

    By D. Feng, C. Li, W. Dai and P. P. Liang (doi:10.48550/arXiv.2506.00239), MIT licence.

    Returns
    -------
    A DataArray with the samples first. The files are downloaded once, and kept in the user's cache.

    Examples
    --------
    >>> import bayes_stpca as bs
    >>> bs.datasets.smellnet().shape  # doctest: +SKIP
    (300, 6, 512)
    """
    paths = _fetch("smellnet")
    data = read(paths, columns="NO2,C2H5OH,VOC,CO,Alcohol,LPG", crop={"time": (0, 511)})
    # The crop defines the data set, which users may then prepare as they like.
    del data.attrs["preparation"]
    data["time"].attrs["units"] = "s"
    data = _labelled(data, [path.parent.name for path in paths], [path.stem for path in paths])
    credit = "D. Feng, C. Li, W. Dai and P. P. Liang, doi:10.48550/arXiv.2506.00239, MIT licence"
    return data.assign_attrs(source="SmellNet", credit=credit)


def _labelled(data: xr.DataArray, labels: list[str], groups: list[str]) -> xr.DataArray:
    # Single precision holds every recorded digit, and makes a copy stored that way compare equal.
    data = data.astype(np.float32).astype(float)
    return data.assign_coords(
        sample=np.arange(len(labels)), label=("sample", labels), group=("sample", groups)
    )


def _registry(name: str) -> dict:
    """A data set's base `url`, and the `sha256` of each file in the order of the samples."""
    return json.loads(files("bayes_stpca").joinpath("datasets.json").read_bytes())[name]


def _fetch(name: str) -> list[Path]:
    registry = _registry(name)
    cache = pooch.create(
        path=pooch.os_cache("bayes-stpca"),
        base_url=registry["url"],
        registry=registry["sha256"],
        env=CACHE_VARIABLE,
    )
    try:
        return [Path(cache.fetch(path)) for path in registry["sha256"]]
    # The errors of requests are OSErrors too.
    except OSError as error:
        raise InputError(
            f"The {name} data set could not be downloaded from {registry['url']} to "
            f"{cache.abspath} ({type(error).__name__}): check that you are online, or set "
            f"{CACHE_VARIABLE} to a writable folder or to one that holds a copy."
        ) from error
    except ValueError as error:
        raise InputError(
            f"A file of the {name} data set from {registry['url']} has the wrong checksum and was "
            "discarded: try again, on a network that does not alter downloads."
        ) from error
