"""Compressed files, and formats that are not read."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from scipy.io import savemat

from bayes_stpca.data.formats import files
from bayes_stpca.data.read import read
from tests.data.arrays import WRITERS
from tests.data.helpers import assert_refused, write
from tests.data.instruments import FILES

TABLE = b"id,1,2,3\na,0.5,2,1\nb,1.5,1,4\n"


def pack(path, suffix):
    packed = path.with_name(path.name + suffix)
    if suffix == ".gz":
        packed.write_bytes(gzip.compress(path.read_bytes()))
    else:
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(path, path.name)
    return packed


@pytest.mark.parametrize("suffix", [".gz", ".zip"])
@pytest.mark.parametrize("name", ["table.csv", *FILES, *WRITERS])
def test_a_compressed_file_is_read_as_its_content(tmp_path, name, suffix):
    path = tmp_path / name
    WRITERS[name](path) if name in WRITERS else path.write_bytes(FILES.get(name, TABLE))
    packed = pack(path, suffix)
    assert_array_equal(read(packed), read(path))
    packed.write_bytes(packed.read_bytes()[:-12])
    assert_refused(packed, packed.name, "truncated")


def test_compressed_samples_keep_their_ids(tmp_path):
    (tmp_path / "a.mea.gz").write_bytes(gzip.compress(FILES["run.mea"]))
    sheet = write(tmp_path / "labels.csv", "file,label\na.mea.gz,ill\n")
    assert read(tmp_path, sample_sheet=sheet).sel(sample="a")["label"] == "ill"


@pytest.mark.parametrize("name", ["x.csv.gz", "x.csv.zip", "x.npz", "x.xlsx", "x.nc", "x.mat"])
def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "MOST_UNPACKED", 50_000)
    path, ones = tmp_path / name, np.ones((100, 100))
    if name == "x.npz":
        np.savez(path, X=ones)
        assert_array_equal(read(path), ones)
        np.savez_compressed(path, X=ones)
    elif name == "x.xlsx":
        xr.DataArray(ones).to_pandas().to_excel(path)
    elif name == "x.nc":
        xr.DataArray(ones, name="X").to_netcdf(
            path, engine="h5netcdf", encoding={"X": {"zlib": True}}
        )
    elif name == "x.mat":
        savemat(path, {"X": ones}, do_compression=True)
    else:
        np.savetxt(tmp_path / "x.csv", ones)
        pack(tmp_path / "x.csv", path.suffix)
    assert_refused(path, name, "limit of 2 GiB")


def test_an_archive_of_several_files_must_be_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "runs.zip", "w") as archive:
        archive.writestr("a.csv", TABLE)
        archive.writestr("b.csv", TABLE)
    assert_refused(tmp_path / "runs.zip", "compressed archive of 2 files", "unpack")


@pytest.mark.parametrize(
    ("name", "start", "fragments"),
    [
        ("a.SPC", b"\0K", ["SPC", "JCAMP-DX"]),
        ("a.0", b"\n\n\xfe\xfe", ["Bruker OPUS", ".dpt"]),
        ("a.csv.xz", b"\xfd7zXZ", ["compressed", "unpack"]),
        ("a.csv", b"\x1f\x8b", ["compressed", ".gz"]),
    ],
)
def test_a_known_format_that_is_not_read_is_named(tmp_path, name, start, fragments):
    (tmp_path / name).write_bytes(start + bytes(range(256)))
    for source in (tmp_path / name, tmp_path, [tmp_path / name]):
        assert_refused(source, name, "not read", *fragments)


def test_parquet_is_read_as_the_same_table_in_text(tmp_path):
    pytest.importorskip("pyarrow")
    text = write(tmp_path / "x.csv", "id,class,400,402\na,ill,0.5,2.5\nb,well,1.5,1.25\n")
    path = tmp_path / "x.parquet"
    pd.read_csv(text).to_parquet(path)
    xr.testing.assert_equal(read(path, label="class"), read(text, label="class"))
    path.write_bytes(path.read_bytes()[:-12])
    assert_refused(path, "x.parquet", "truncated")
