"""Failed writes, signals and forks, each in a process of its own."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these are POSIX's facilities")


def run(script, *arguments):
    """A script that hangs is ended, with any workers."""
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            out, errors = process.communicate(timeout=120)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return process.returncode, out, errors


def test_a_failed_or_terminated_save_loses_nothing(exact, tmp_path):
    script = """
        import os, resource, signal, sys
        import bayes_stpca as bs

        source, folder = sys.argv[1:]
        fit, limits = bs.load(source), resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
        try:
            fit.save(f"{folder}/old.nc")
        except OSError as error:
            print(error, flush=True)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        fit.save(f"{folder}/new.nc")
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL

        def terminate_before_renaming(event, _):
            if event == "os.rename":
                signal.raise_signal(signal.SIGTERM)

        sys.addaudithook(terminate_before_renaming)
        fit.save(f"{folder}/old.nc")
    """
    exact.save(tmp_path / "fit.nc")
    (folder := tmp_path / "out").mkdir()
    (folder / "old.nc").write_text("precious")
    status, out, errors = run(script, tmp_path / "fit.nc", folder)
    assert status == -signal.SIGTERM, errors
    assert "old.nc could not be written" in out
    assert (folder / "old.nc").read_text() == "precious"
    assert sorted(file.name for file in folder.iterdir()) == ["new.nc", "old.nc"]


@pytest.mark.slow
def test_a_forked_worker_works_or_is_told_to_spawn():
    script = """
        import multiprocessing
        import jax, numpy as np
        import bayes_stpca as bs

        for name in bs.__all__:
            getattr(bs, name)
        data, fits = np.random.default_rng(0).normal(size=(12, 30)), []
        quiet = {"draws": 20, "progress": False}
        jobs = {
            "laplace": lambda: bs.laplace(bs.StPCA(0), data, **quiet),
            "nuts": lambda: bs.nuts(bs.GsPPCA(1), data, **quiet),
            "sparse": lambda: bs.laplace(bs.SpStPCA(1), data, **quiet),
            "simulate": lambda: bs.simulate(bs.SpStPCA(1), like=data),
            "block": lambda: bs.laplace(bs.StPCA(1), data, variant="block", **quiet),
            "predict": lambda: fits[0].log_predictive(data),
        }

        def work(name):
            try:
                jobs[name]()
            except RuntimeError as error:
                return "told" if '"spawn"' in str(error) else repr(error)
            return f"worked:{jax.config.jax_num_cpu_devices}"

        def forked(*names):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                print(*pool.map(work, names))

        forked("laplace")
        fits.append(jobs["laplace"]())
        forked(*jobs)
    """
    status, out, errors = run(script)
    assert status == 0, errors
    assert out.splitlines() == ["worked:-1", "told told told told worked:-1 worked:-1"]
