"""The notes on what would mislead a fit, in `inspect` and in `print(fit)`."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

import bayes_stpca as bs
from bayes_stpca.cli.app import app
from bayes_stpca.data.artefacts import artefacts
from tests.data.helpers import FOLDERS, WIDTH, spectra, write


def clean():
    return spectra(reach=0)[0]


def changed(cells, value):
    data = clean()
    data[cells] = value
    return data


NAMES = [f"band {chr(0x100 + i)}" for i in range(200)]
NOISE = np.random.default_rng(1).normal(0, 0.001, (30, 200))
CASES = {
    "sentinel": (changed((3, 7), -9999), "sentinel value -9999", "sample 3, x 7"),
    "clipped": (clean().clip(max=0.9), "saturated", "at 0.9"),
    "saturated with noise": (clean().clip(max=0.9) + NOISE, "saturated"),
    "stuck": (changed((4, slice(50, 70)), 0.1), "constant", "sample 4, x 50"),
    "duplicate": (changed(9, clean()[2].values), "9 repeats 2"),
    "shifted": (spectra()[0], "shifted along x", "--align"),
    "shifted too far": (bs.prepare(spectra()[0], align={"x": WIDTH}), "reached its limit"),
    "normalised": (bs.prepare(clean()[:, 30:45], normalise="area"), "linearly dependent"),
    "text headers": (clean().assign_coords(x=NAMES), "kernel has nothing to do"),
}


@pytest.mark.parametrize("case", CASES)
def test_each_artefact_gets_its_note_and_no_other(case):
    data, *fragments = CASES[case]
    (note,) = artefacts(data)
    assert [fragment for fragment in fragments if fragment not in note] == []


@given(seed=st.integers(0, 10**6), n=st.integers(1, 30), is_counts=st.booleans())
def test_clean_spectra_get_no_note(seed, n, is_counts):
    data = spectra(seed, reach=0, n=n)[0]
    assert artefacts((1000 * data).round() if is_counts else data) == []


def test_aligned_samples_get_no_note():
    assert artefacts(bs.prepare(spectra()[0], align={"x": 4 * WIDTH})) == []


def test_real_saturation_and_stuck_sensors_are_noted(shared):
    notes = {
        name: artefacts(bs.read(shared / "data" / f"{name}.npz"))
        for name in ("dms_ionvision", "enose_smellnet", "enose_wine")
    }
    assert "saturated" in notes["dms_ionvision"][0]
    assert "31 of 300 samples" in notes["enose_smellnet"][0]
    assert notes["enose_wine"] == []


def test_a_fit_gives_the_notes():
    data = changed(9, clean()[2].values)[:12, 30:50].assign_coords(x=NAMES[:20])
    text = str(bs.laplace(bs.StPCA(1), data, draws=10, progress=False))
    assert "Note: Some samples are duplicates (9 repeats 2)" in text
    assert "kernel has nothing to do" in text


def inspect(*arguments):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments)])


def test_inspect_prints_and_draws(tmp_path):
    data = changed(9, clean()[2].values)
    data[:, :15] = 0.5
    data.to_pandas().to_csv(tmp_path / "spectra.csv")
    result = inspect(tmp_path / "spectra.csv", "--crop", "feature=:99", "--out", tmp_path / "look")
    assert result.exit_code == 0
    for fragment in ("30 samples of 100 features", "9 repeats 2", "15 features are constant"):
        assert fragment in result.output
    assert len(Image.open(tmp_path / "look" / "data.png").getcolors(10**6)) > 10
    assert inspect(tmp_path / "spectra.csv", "--out", tmp_path / "look").exit_code == 2


def test_inspect_writes_nothing_for_bad_input(tmp_path):
    result = inspect(write(tmp_path / "empty.csv", ""), "--out", tmp_path / "look")
    assert result.exit_code == 2 and not (tmp_path / "look").exists()


def test_inspect_draws_a_single_scan_and_needs_no_jax(tmp_path):
    arguments = ["inspect", str(FOLDERS / "ims_export/run0.csv"), "--out", str(tmp_path / "a.png")]
    program = (
        "import sys; from bayes_stpca.cli.app import app; "
        f"app({arguments!r}, standalone_mode=False); assert 'jax' not in sys.modules"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "At least 3 samples" in result.stdout and (tmp_path / "a.png").exists()
