import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bayes_stpca.data.read import read
from tests.data.helpers import assert_refused, write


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
    "a plain number before differences": f"{TABULATED}47 10%TKT\n43 14Kj9L\n40 0",
    "a form for each line": f"{TABULATED}47 1.0E+01 10 10\n44A2KK\n42 16-3+0",
    "a repeat of the check value": f"{TABULATED}47A0%\n46A0TKU\n42A6c@",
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
        (jcamp(f"{TABULATED}47A0!"), "cannot be decoded"),
        (jcamp(f"{TABULATED}47A0?JJJJJJ"), "cannot be decoded"),
        (jcamp("##XYDATA=(XYW..XYW)\n47,10,1"), "form (XYW..XYW)"),
        (jcamp(f"{TABULATED}47A0s99999999999"), "damaged"),
        (jcamp("##PEAK TABLE=(XY..XY)\n47,10"), "peak table"),
        (2 * jcamp(FORMS["plain"]), "2 spectra"),
        (2 * jcamp(FORMS["plain"], "NMR SPECTRUM"), "2 spectra"),
    ],
)
def test_an_unusable_jcamp_file_is_refused(tmp_path, text, fragment):
    assert_refused(write(tmp_path / "a.jdx", text), "a.jdx", fragment)


def spelt(number, positive, negative):
    digits = str(abs(number))
    return (negative if number < 0 else positive)[int(digits[0])] + digits[1:]


def compressed(values, width):
    """Lines in the DIFDUP form, each of which starts with the last value of the one before."""
    lines = []
    for start in range(0, len(values) - 1, width):
        part = values[start : start + width + 1]
        line = f"{start}{spelt(part[0], '@ABCDEFGHI', '@abcdefghi')}"
        differences = "".join(f"{spelt(d, '%JKLMNOPQR', '%jklmnopqr')} " for d in np.diff(part))
        for run in re.finditer(r"(\S+ )\1*", differences):
            count = len(run[0].split())
            line += run[1].strip() + (spelt(count, " STUVWXYZs", "") if count > 1 else "")
        lines.append(line)
    return [*lines, f"{len(values) - 1}{spelt(values[-1], '@ABCDEFGHI', '@abcdefghi')}"]


def file_of(lines, count):
    labels = f"##TITLE=made up\n##FIRSTX=0\n##LASTX={count - 1}\n##NPOINTS={count}\n"
    return labels + TABULATED + "\n".join(lines) + "\n##END="


@given(
    runs=st.lists(st.tuples(st.integers(-600, 600), st.integers(1, 15)), min_size=2, max_size=8),
    width=st.integers(1, 20),
)
def test_compressed_values_are_read_back(tmp_path_factory, runs, width):
    values = np.repeat(*np.transpose(runs)).cumsum()
    path = tmp_path_factory.getbasetemp() / "compressed.jdx"
    write(path, file_of(compressed(values, width), len(values)))
    assert_array_equal(read(path), [values])


@pytest.fixture
def failing(shared):
    return shared / "failing" / "formats"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("affn_then_dif", [10, 11, 12, 13, 14]),
        ("dup_after_checkpoint", [10, 11, 12, 12, 12, 13, 14]),
        ("dup_after_dup_checkpoint", [10, 11, 12, 12, 12, 13, 14]),
        ("lower_case_labels", [10, 11, 12]),
        ("nmr_xydata_pairs", [10, 11, 12]),
        ("ntuples_infrared", [1000, 2000, 3000, 4000]),
        ("ntuples_real_only", [1000, 2000, 3000, 4000]),
        ("ntuples_real_page_only", [1000, 2000, 3000, 4000]),
    ],
)
def test_rarer_forms(failing, name, values):
    data = read(failing / f"{name}.jdx")
    assert_array_equal(data, [values])
    locations = [1, 2, 9] if "pairs" in name else range(1, len(values) + 1)
    assert_array_equal(data[data.dims[1]], locations)


def test_a_question_mark_is_a_missing_value(failing):
    data = read(failing / "question_mark.jdx", missing=True)
    assert_array_equal(data, [[10, 11, np.nan, 13, 14, 15]])


def test_an_end_needs_no_equals_sign(tmp_path):
    path = write(tmp_path / "a.jdx", jcamp(FORMS["plain"]).replace("##END=", "##END"))
    assert_array_equal(read(path), [SPECTRUM])


@pytest.mark.parametrize(
    ("name", "fragment"),
    [
        ("ntuples_three_spectra.jdx", "holds 3 spectra"),
        ("x_check_fails.jdx", "X check fails"),
        ("y_check_fails.jdx", "Y check fails at X = 3"),
    ],
)
def test_what_would_be_misread_is_refused(failing, name, fragment):
    assert_refused(failing / name, fragment)


@pytest.mark.parametrize("dropped", [r"##\$OFFSET.*\n", r"##\.SHIFT.*\n"])
def test_each_nmr_spectrum_keeps_its_calibration(failing, tmp_path, dropped):
    for path in (failing / "shift_reference").iterdir():
        write(tmp_path / path.name, re.sub(dropped, "", path.read_text()))
    assert_refused(tmp_path, "from 5 to 12", "from 3 to 10", "--crop")
    for remedy in ({"crop": {"frequency": (5, 10)}}, {"resample": True}):
        assert_array_equal(read(tmp_path, **remedy).idxmax("frequency"), [7, 7])


def test_a_reference_in_ppm_moves_an_axis_in_hertz(tmp_path):
    labels = "##XUNITS=HZ\n##.OBSERVE FREQUENCY=400\n##.SHIFT REFERENCE=INTERNAL, TMS, 3, 0.5"
    path = write(tmp_path / "a.jdx", jcamp(FORMS["plain"]).replace("##XUNITS=NANOMETERS", labels))
    assert_allclose(read(path)["frequency"], range(150, 230, 10))


@pytest.fixture
def public(shared):
    return shared / "data" / "raw" / "jcamp"


REFUSED = {
    "peak table": "blckpkt1 coffhd mactab1 mactab2 pktab1 pktab2 ISAS_CDX ISAS_MS1 ISAS_MS3",
    "5 spectra": "blckpac1 compound",
    "damaged": "xyinc2",  # Lines of another spectrum stand amid its own.
}


def test_every_public_file_is_read_or_refused_by_name(public):
    causes = {stem: cause for cause, stems in REFUSED.items() for stem in stems.split()}
    paths = [path for path in public.glob("*/*") if path.suffix != ".TXT"]
    for path in paths:
        if path.stem in causes:
            assert_refused(path, causes[path.stem])
        else:
            assert read(path).notnull().all()
    assert len(paths) == 61


@pytest.mark.parametrize(
    "names",
    [
        ["official/BRUKAFFN.DX", "official/BRUKPAC.DX", "official/BRUKSQZ.DX"],
        ["official/BRUKDIF.DX", "official/BRUKNTUP.DX"],
        [f"lancashire/o{number:02}.jdx" for number in (1, 2, 3, 4, 5, 7, 10)],
    ],
)
def test_public_forms_of_one_spectrum_agree(public, names):
    data = read([public / name for name in names]).values
    assert_allclose(data, np.broadcast_to(data[0], data.shape), rtol=1e-4, atol=0.01)


def test_one_wrong_character_in_a_public_file_is_noticed(public, tmp_path):
    text = (public / "official" / "BRUKDIF.DX").read_text(encoding="latin-1")
    assert_refused(write(tmp_path / "a.dx", text.replace("p506547", "p506548")), "Y check")
