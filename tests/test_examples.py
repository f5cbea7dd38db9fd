"""Each example runs as a user would run it."""

import ast
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
import xarray as xr

import bayes_stpca as bs
from bayes_stpca.data.faims import simulate_faims
from tests.cases import traces

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
TUTORIALS = ["study", "public-data", "laplace", "own-method"]


@pytest.fixture
def example(tmp_path, monkeypatch):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        found = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert (tmp_path / found["options"].out).stat().st_size > 10_000
        return found

    return run


@pytest.mark.slow
def test_enose(example, monkeypatch, capsys):
    drift = scipy.ndimage.gaussian_filter1d(np.random.default_rng(1).normal(size=(12, 60)), 3)
    values = (traces(d=60, noise=0.1).values + drift).reshape(12, 2, 30)
    coords = {"sensor": ["CO", "NO2"], "time": np.arange(30.0)}
    recordings = xr.DataArray(values, coords, ("sample", "sensor", "time"))
    monkeypatch.setattr(bs.datasets, "smellnet", lambda: recordings)
    assert example("enose", "--bin", 2, "--components", 2)["smooth"].reliable
    assert "smooth_noise=True" in capsys.readouterr().out


@pytest.mark.slow
def test_ion_mobility(example, monkeypatch):
    monkeypatch.setattr(bs.datasets, "ionvision", lambda: simulate_faims(12))
    found = example("ion_mobility")
    assert found["exact"].reliable
    assert set(found["table"].index.levels[0]) == {"collapsed", "block"}


@pytest.mark.slow
def test_nmr_selects_the_peaks_and_not_the_baseline(example):
    selected = example("nmr")["selected"].to_xarray()
    assert selected.sel(shift=[1.33, 2.54, 3.05], method="nearest").all()
    assert selected.sel(shift=slice(1.6, 2.3)).mean() < 0.2


@pytest.mark.slow
def test_choose_model(example, tmp_path):
    traces().to_dataset(name="X").to_netcdf(tmp_path / "traces.nc", engine="h5netcdf")
    assert example("choose_model", "traces.nc", "--most", 3)["exact"].best[1] == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", TUTORIALS)
def test_a_tutorial_runs_to_its_figure(name, tmp_path, monkeypatch, request):
    if name == "public-data":
        recordings = bs.read(request.getfixturevalue("shared") / "data" / "enose_smellnet.npz")
        monkeypatch.setattr(bs.datasets, "smellnet", lambda: recordings)
    monkeypatch.chdir(tmp_path)
    exec(tutorial_code(name), {})
    (figure,) = tmp_path.glob("*.png")
    assert figure.stat().st_size > 10_000
    assert (EXAMPLES.parent / "docs" / "figures" / figure.name).is_file()


@pytest.mark.parametrize("name", TUTORIALS)
def test_a_tutorial_s_page_has_its_script_s_code(name):
    script = (EXAMPLES / "tutorials" / f"{name.replace('-', '_')}.py").read_text("utf-8")
    statements = [ast.dump(node) for node in ast.parse(script).body[1:]]
    assert [ast.dump(node) for node in ast.parse(tutorial_code(name)).body] == statements


def tutorial_code(name):
    page = (EXAMPLES.parent / "docs" / "tutorials" / f"{name}.md").read_text("utf-8")
    return "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
