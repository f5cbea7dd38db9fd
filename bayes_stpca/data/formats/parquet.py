"""Parquet files, which are read as the DataFrames that they hold."""

from pathlib import Path

import pandas as pd
import xarray as xr

from bayes_stpca._errors import InputError
from bayes_stpca.data.formats.files import damaged, open_bytes
from bayes_stpca.data.formats.frames import read_frame
from bayes_stpca.data.formats.options import ROLES, Options

PARQUET = (".parquet", ".pq")


def read_parquet(path: Path, options: Options) -> xr.DataArray:
    """The samples, one a row."""
    options.allow_only((*ROLES, "columns"), path.name, "Parquet, with a row per sample")
    with open_bytes(path) as file:
        try:
            frame = pd.read_parquet(file)
        except ImportError as error:
            raise InputError(
                f"{path.name} is Parquet, which needs pyarrow: pip install 'bayes-stpca[parquet]'."
            ) from error
        except (OSError, ValueError, TypeError, LookupError, NotImplementedError) as error:
            raise damaged(path, "it cannot be read as Parquet") from error
    return read_frame(frame, options, path.name)
