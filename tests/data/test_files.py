"""Compressed files, workbooks' faulty cells, JCAMP-DX, and formats that are not read."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from bayes_stpca.data.formats import files
from bayes_stpca.data.read import read
from tests.data.helpers import assert_refused, write
from tests.data.test_arrays import WRITERS
from tests.data.test_instruments import FILES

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


def workbook(path, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "=C2*2"])
def test_errors_and_formulas_without_values_are_not_missing_cells(tmp_path, cell):
    path = tmp_path / "x.xlsx"
    workbook(path, ["id", "CO", "NO2"], ["a", cell, 0.5], ["b", cell, 1.5])
    assert_refused(path, "row 2, column 2", cell, "recalculate")
    assert_array_equal(read(path, columns="NO2"), [[0.5], [1.5]])
    workbook(path, ["id", "group", "NO2"], ["a", "x", 0.5], ["b", cell, 1.5])
    assert_refused(path, "row 3, column 2", cell)


def test_a_formula_gives_its_saved_value(tmp_path):
    bare = workbook(tmp_path / "bare.xlsx", ["id", "CO", "NO2"], ["a", "=C2*5", 0.5])
    with zipfile.ZipFile(bare) as source, zipfile.ZipFile(tmp_path / "x.xlsx", "w") as saved:
        for name in source.namelist():
            content = source.read(name).replace(b"<v/>", b"<v></v>").replace(b"<v />", b"<v></v>")
            saved.writestr(name, content.replace(b"<v></v>", b"<v>2.5</v>"))
    assert_array_equal(read(tmp_path / "x.xlsx"), [[2.5, 0.5]])


def jcamp(data, kind="INFRARED SPECTRUM"):
    header = f"##TITLE=made up\n##JCAMP-DX=5.01\n##DATA TYPE={kind}\n##XUNITS=NANOMETERS\n"
    header += "##XFACTOR=10\n##YFACTOR=0.5\n##FIRSTX=470\n##LASTX=400\n##NPOINTS=8\n"
    return f"{header}{data}\n##END=\n"


TABULATED = "##XYDATA=(X++(Y..Y))\n"
FORMS = {
    "plain": f"{TABULATED}47 10 10 10 12 $$ a remark\n43 14 16 -3 0",
    "packed": f"{TABULATED}47+10+10+10+12\n43+14+16-3+0",
    "squeezed with repeats": f"{TABULATED}47A0UA2\n43A4A6c@",
    "differences with repeats": f"{TABULATED}47A0%TKT\n43A4Kj9L\n40@",
    "pairs": "##XYPOINTS=(XY..XY)\n47,10; 46,10; 45,10; 44,12\n43,14; 42,16; 41,-3; 40,0",
}
SPECTRUM = [0, -1.5, 8, 7, 6, 5, 5, 5]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["UV/VIS SPECTRUM", "NMR SPECTRUM"])
def test_every_form_of_jcamp_gives_the_same_spectrum(tmp_path, form, kind):
    data = read(write(tmp_path / "a.jdx", jcamp(FORMS[form], kind)))
    assert_array_equal(data, [SPECTRUM])
    assert_allclose(data["wavelength"], range(400, 480, 10))


def test_a_complex_nmr_spectrum_gives_its_real_part(tmp_path):
    text = (
        "##TITLE=made up\n##JCAMP-DX=5.01\n##DATA TYPE=NMR SPECTRUM\n##DATA CLASS=NTUPLES\n"
        "##NTUPLES=NMR SPECTRUM\n##SYMBOL=X, R, I, N\n##VAR_DIM=3, 3, 3, 2\n##UNITS=HZ,,,\n"
        "##FIRST=20, 1, 7, 1\n##LAST=0, 3, 9, 2\n##FACTOR=1, 2, 1, 1\n"
        "##PAGE=N=1\n##DATA TABLE=(X++(R..R)), XYDATA\n20 1 2 3\n"
        "##PAGE=N=2\n##DATA TABLE=(X++(I..I)), XYDATA\n20 7 8 9\n##END NTUPLES=NMR SPECTRUM\n##END="
    )
    data = read(write(tmp_path / "a.dx", text))
    assert_array_equal(data, [[6, 4, 2]])
    assert_array_equal(data["frequency"], [0, 10, 20])


@pytest.mark.parametrize(
    ("text", "fragment"),
    [
        (jcamp(FORMS["plain"]).removesuffix("\n##END=\n"), "##END="),
        (jcamp(FORMS["plain"].removesuffix(" 0")), "7 points, not 8"),
        (jcamp(FORMS["plain"]).replace("##LASTX=400\n", ""), "no LASTX"),
        (jcamp(FORMS["plain"]).replace("=0.5", "=half"), "cannot be decoded"),
        (jcamp(f"{TABULATED}47A0?"), "cannot be decoded"),
        (jcamp(f"{TABULATED}47A0s99999999999"), "damaged"),
        (jcamp("##PEAK TABLE=(XY..XY)\n47,10"), "0 spectra"),
        (2 * jcamp(FORMS["plain"]), "2 spectra"),
        (2 * jcamp(FORMS["plain"], "NMR SPECTRUM"), "2 spectra"),
    ],
)
def test_an_unusable_jcamp_file_is_refused(tmp_path, text, fragment):
    assert_refused(write(tmp_path / "a.jdx", text), "a.jdx", fragment)
