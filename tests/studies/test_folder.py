"""What a folder may be resumed by. Those in `released/` were begun by version 0.1.0."""

import shutil
from functools import partial
from pathlib import Path

import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import bayes_stpca as bs
from bayes_stpca.studies import runner
from bayes_stpca.studies.catalogue import run_named
from bayes_stpca.studies.tasks import execute

RELEASED = Path(__file__).parent / "released"


@pytest.fixture
def calls(monkeypatch):
    """The positions of the tasks that run, which they do in this process."""
    positions = []

    def in_process(tasks, _):
        for task in tasks:
            positions.append(task.position)
            yield task, execute(task.experiment, task.cell, task.seed)

    monkeypatch.setattr(runner, "run_locally", in_process)
    return positions


def test_a_folder_knows_its_experiment_by_name_version_and_arguments(tmp_path, calls):
    def measure(seed, x, offset=0):
        return {"y": x + offset}

    run = partial(bs.run_study, grid={"x": [1, 2]}, out=tmp_path, progress=False)
    run(measure)

    def measure(seed, x, offset=0):
        total = x + offset
        return {"y": total}

    assert_array_equal(run(measure)["y"], [[1], [2]])
    for changed, arguments in [
        ("version", {"experiment": measure, "version": 2}),
        ("name", {"experiment": measure, "name": "other"}),
        ("arguments", {"experiment": partial(measure, offset=1)}),
    ]:
        with pytest.raises(bs.InputError, match=rf"other settings \({changed}"):
            run(**arguments)
    assert len(calls) == 2


def test_a_given_name_outlasts_the_functions(tmp_path, calls):
    run = partial(bs.run_study, grid={}, out=tmp_path, name="ones", progress=False)
    run(lambda seed: {"y": 1})
    assert run(lambda seed: {"y": 2 - 1.0})["y"] == 1
    assert len(calls) == 1


def test_a_released_folder_resumes_and_then_has_a_name(tmp_path, calls):
    def halve(x):
        return x / 2

    def experiment(seed, data, model, change):
        return {"total": change(float(data.sum())) + model.n_components}

    data = xr.DataArray([1.0, 2.0, 4.0], coords={"time": [0, 1, 2]})
    grid = {
        "data": {"trace": data},
        "model": {k: bs.StPCA(k) for k in (1, 2)},
        "change": {"halve": halve, "negate": lambda x: -x},
    }
    out = shutil.copytree(RELEASED / "own", tmp_path / "own")
    run = partial(bs.run_study, experiment, out=out, progress=False)
    with pytest.raises(bs.InputError, match=r"\(grid\)"):
        run(grid | {"data": {"trace": 2 * data}})
    with pytest.raises(bs.InputError, match=r"\(version\)"):
        run(grid, version=2)
    assert_array_equal(run(grid)["total"].squeeze(), [[4.5, -6], [5.5, -5]])
    assert calls == [(0, 1, 1, 0)]
    with pytest.raises(bs.InputError, match=r"\(name"):
        run(grid, name="other")


@pytest.mark.parametrize(
    "name", ["thesis", "thesis-components", "thesis-kernels", "ladder", "selection"]
)
def test_the_named_experiments_resume_their_released_folders(tmp_path, monkeypatch, name):
    def stop(tasks, _):
        raise InterruptedError

    monkeypatch.setattr(runner, "run_locally", stop)
    out = shutil.copytree(RELEASED / name, tmp_path / name)
    with pytest.raises(bs.InputError, match="other settings"):
        run_named(name, out=out, size="full")
    with pytest.raises(InterruptedError):
        run_named(name, out=out)
