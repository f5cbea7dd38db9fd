import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from bayes_stpca._errors import InputError
from bayes_stpca.studies.runner import run_study

DATA = xr.DataArray([1.0, 2.0, 4.0], coords={"time": [0, 1, 2]})
GRID = {"data": {"plain": DATA, "doubled": 2 * DATA}, "power": [1, 2, 3]}
RUNS = 12


def experiment(seed, data, power, scratch):
    """Leaves a mark for each call, and obeys the instruction files that it finds in `scratch`."""
    scratch = Path(scratch)
    (scratch / f"call-{os.getpid()}-{uuid.uuid4().hex}").touch()
    if data[0] == 2 and (scratch / "hang").exists():
        (scratch / "hanging").write_text(str(os.getpid()))
        threading.Event().wait(120)
    if data[0] == 2 and power == 2:
        if (scratch / "raise").exists():
            raise ArithmeticError("no luck")
        if (scratch / "die-once").exists():
            (scratch / "die-once").unlink()
            os._exit(1)
        if (scratch / "die").exists():
            os._exit(1)
    noise = np.random.default_rng(seed).normal()
    return {"noise": noise, "curve": data[:power] ** power + noise}


def study(scratch, **options):
    settings = {"grid": GRID, "out": Path(scratch) / "out", "replicates": 2, "progress": False}
    settings |= {} if "client" in options else {"workers": 1}
    return run_study(partial(experiment, scratch=str(scratch)), **settings | options)


def calls(scratch):
    return [int(path.name.split("-")[1]) for path in scratch.glob("call-*")]


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*.json")}


def wait_until(condition):
    for _ in range(2400):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("the condition never came true")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("finished")
    return scratch, study(scratch, workers=2)


@pytest.fixture(scope="module")
def client():
    dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        # Otherwise the cluster retires its only worker if that is restarting 15 s after a death.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(n_workers=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_results_are_tidy_and_seeds_are_shared_across_cells(finished):
    _, result = finished
    assert result["curve"].dims == ("data", "power", "replicate", "time")
    assert len(set(result["seed"].values)) == 2
    for replicate, seed in enumerate(result["seed"].values):
        noise = np.random.default_rng(seed).normal()
        assert (result["noise"].sel(replicate=replicate) == noise).all()
        curve = result["curve"].sel(data="doubled", power=2, replicate=replicate)
        assert_array_equal(curve, [4 + noise, 16 + noise, np.nan])
    assert result.attrs["failed"] == 0


def test_workers_stay_alive_between_cells(finished):
    pids = calls(finished[0])
    assert (len(pids), len(set(pids))) == (RUNS, 2)
    assert os.getpid() not in pids


def test_a_finished_study_is_only_read(finished, capsys):
    scratch, expected = finished
    before = snapshot(scratch)
    xr.testing.assert_identical(study(scratch, progress=True), expected)
    assert (len(calls(scratch)), snapshot(scratch)) == (RUNS, before)
    assert "12/12" in capsys.readouterr().err


def test_the_dataset_survives_netcdf(finished, tmp_path):
    finished[1].to_netcdf(tmp_path / "study.nc", engine="h5netcdf")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "study.nc"), finished[1])


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGKILL", pytest.param("SIGINT", marks=pytest.mark.slow)])
def test_a_study_killed_halfway_resumes(finished, tmp_path, signal_name):
    (tmp_path / "hang").touch()
    script = (
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from tests.studies.test_runner import study; study(sys.argv[1])"
    )
    command = [sys.executable, "-c", script, str(tmp_path)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stderr=subprocess.PIPE) as run:
        wait_until((tmp_path / "hanging").exists)
        run.send_signal(getattr(signal, signal_name))
        run.communicate(timeout=60)  # the pipe closes only once the hanging worker has gone too
    assert run.returncode != 0
    before = snapshot(tmp_path / "out" / "records")
    assert len(before) == RUNS // 2

    (tmp_path / "hang").unlink()
    xr.testing.assert_identical(study(tmp_path), finished[1])
    assert len(calls(tmp_path)) == RUNS + 1  # only the interrupted call is repeated
    assert before.items() <= snapshot(tmp_path).items()


@pytest.mark.slow
def test_a_local_worker_may_die(finished, tmp_path):
    (tmp_path / "die-once").touch()
    xr.testing.assert_identical(study(tmp_path), finished[1])
    assert len(calls(tmp_path)) == RUNS + 1


@pytest.mark.slow
def test_dask_gives_the_same_results(finished, client, tmp_path):
    xr.testing.assert_identical(study(tmp_path, client=client.scheduler.address), finished[1])


@pytest.mark.slow
def test_a_dask_worker_may_die(finished, client, tmp_path):
    (tmp_path / "die-once").touch()
    xr.testing.assert_identical(study(tmp_path, client=client), finished[1])
    assert len(set(calls(tmp_path))) == 2


@pytest.mark.slow
@pytest.mark.parametrize("on_dask", [False, True])
def test_a_cell_that_always_kills_its_worker_fails_alone(request, tmp_path, on_dask):
    (tmp_path / "die").touch()
    options = {"client": request.getfixturevalue("client")} if on_dask else {}
    with pytest.warns(RuntimeWarning, match="1 of 6 runs failed.*worker died"):
        result = study(tmp_path, replicates=1, **options)
    assert result["noise"].count() == 5


@pytest.mark.slow
def test_failures_are_shown_and_tried_again_on_resuming(finished, tmp_path):
    (tmp_path / "raise").touch()
    with pytest.warns(RuntimeWarning, match="2 of 12 runs failed.*power=2.*no luck"):
        result = study(tmp_path)
    assert result.attrs["failed"] == 2
    assert (result["failure"].sel(data="doubled", power=2) == "ArithmeticError: no luck").all()
    assert_array_equal(result["noise"].isnull(), result["failure"] != "")

    (tmp_path / "raise").unlink()
    (tmp_path / "out" / "records" / "0-0-0.json").write_text("")
    xr.testing.assert_identical(study(tmp_path), finished[1])
    assert len(calls(tmp_path)) == RUNS + 3


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"seed": 1}, "seed"),
        ({"replicates": 3}, "replicates"),
        ({"grid": GRID | {"power": [1, 3, 2]}}, "grid"),
        ({"grid": dict(reversed(GRID.items()))}, "grid"),
        ({"grid": GRID | {"data": {"plain": DATA + 1e-12, "doubled": 2 * DATA}}}, "grid"),
    ],
)
def test_changed_settings_are_refused(finished, change, name):
    scratch, _ = finished
    before = snapshot(scratch)
    with pytest.raises(InputError, match=rf"other settings \({name}\)"):
        study(scratch, **change)
    assert snapshot(scratch) == before


def test_a_changed_experiment_is_refused(finished):
    with pytest.raises(InputError, match=r"other settings \(name, arguments\)"):
        run_study(lambda seed, data, power: {}, GRID, out=finished[0] / "out", replicates=2)


def test_results_may_differ_between_cells_and_bad_ones_fail(tmp_path):
    table = xr.DataArray([[1, 2], [3, 4]], coords={"row": ["z", "a"], "column": [0.5, 1.5]})
    methods = {
        "table": lambda: {"table": table, "limit": np.inf},
        "transposed": lambda: {"table": table.T, "flag": True},
        "number": lambda: 3.0,
        "text": lambda: {"name": "three"},
        "unlabelled": lambda: {"values": np.ones(2)},
        "clash": lambda: {"method": 1},
    }
    with pytest.warns(RuntimeWarning, match="4 of 6 runs failed.*must return a mapping"):
        result = run_study(
            lambda seed, method: method(), {"method": methods}, out=tmp_path, workers=1
        ).squeeze("replicate")
    assert_array_equal(result["row"], ["z", "a"])
    assert_array_equal(result["table"][:2], [table, table])
    assert_array_equal(result["limit"][:2], [np.inf, np.nan])
    assert_array_equal(result["flag"][:2], [np.nan, 1])


@pytest.mark.slow
def test_a_script_without_a_main_guard_is_told_so(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from bayes_stpca.studies.runner import run_study\n"
        "run_study(lambda seed: {}, {}, out='out', workers=1)\n"
    )
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert "InputError: A worker could not start" in run.stderr


@pytest.mark.parametrize(("given", "expected"), [(None, "false"), ("true", "true")])
def test_workers_share_a_gpu_unless_told_otherwise(tmp_path, monkeypatch, given, expected):
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    monkeypatch.delenv(name, raising=False)
    if given:
        monkeypatch.setenv(name, given)
    result = run_study(lambda seed: {str(os.getenv(name)): 1}, {}, out=tmp_path, progress=False)
    assert expected in result
    assert os.getenv(name) == given


def test_a_cluster_without_dask_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"bayes-stpca\[dask\]"):
        study(tmp_path, client=object())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replicates": 0}, "replicates must be"),
        ({"replicates": 10**10}, "60,000,000,000 runs are past the limit"),
        ({"seed": -1}, "seed must be"),
        ({"version": None}, "version a whole number or text"),
        ({"workers": 0}, "workers must be"),
        ({"workers": 2, "client": object()}, "not both"),
        ({"grid": [1, 2]}, "grid must map"),
        ({"grid": GRID | {"seed": [1]}}, "name must be text other than"),
        ({"grid": GRID | {"power": 2}}, "a list or a mapping"),
        ({"grid": GRID | {"power": []}}, "at least one value"),
        ({"grid": GRID | {"power": [1, 1]}}, "none twice"),
        ({"grid": GRID | {"data": [DATA]}}, "map those to objects"),
        ({"grid": GRID | {"data": {"lock": threading.Lock()}}}, "must pickle"),
        ({"grid": GRID | {"colour": ["red"]}}, "by keyword.*colour"),
        ({"out": __file__}, "cannot be kept"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        study(tmp_path, **options)
    assert not list(tmp_path.iterdir())
