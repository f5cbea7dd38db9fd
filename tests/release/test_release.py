"""The two promises to users of release 0.1.0: their programs run, and their saved fits open.

That release wrote `surface.json` and all of `saved/`. They are never regenerated.
"""

import json
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import bayes_stpca as bs
from tests.release import answers, surface

HERE = Path(__file__).parent
SURFACE = json.loads((HERE / "surface.json").read_text())
ANSWERS = json.loads((HERE / "saved" / "answers.json").read_text())


def instances():
    """An object of each class whose attributes need one to be seen."""
    fit = opened("stpca-nuts")
    models = bs.StPCA(1), bs.SpStPCA(1), bs.GsPPCA(1)
    return fit, *models, bs.Evidence(0.0, 0.0, "bridge"), bs.kernels.Custom(answers.decaying)


def opened(name):
    return bs.load(HERE / "saved" / f"{name}.nc", custom={"decaying": answers.decaying})


def test_every_name_is_still_there():
    examples = {type(example): example for example in instances()}
    missing = []
    for path in SURFACE["names"]:
        *parents, name = path.split(".")
        owner = reduce(getattr, parents, bs)
        if not hasattr(examples.get(owner, owner), name):
            missing.append(path)
    assert not missing
    assert {path for path in SURFACE["names"] if "." not in path} <= set(bs.__all__)


@pytest.mark.parametrize("path", [path for path, given in SURFACE["names"].items() if given])
def test_every_argument_keeps_its_name_position_and_default(path):
    released = SURFACE["names"][path]
    now = surface.arguments(reduce(getattr, path.split("."), bs))
    for name, described in released.items():
        assert described.items() <= now[name].items(), name
    assert all("default" in now[name] for name in now.keys() - released.keys())


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_every_flag_keeps_its_name_and_default(command):
    released, now = SURFACE["commands"][command], surface.commands()[command]
    assert {flag: now.get(flag) for flag in released} == released
    assert not any(now[flag]["required"] for flag in now.keys() - released.keys())


@pytest.mark.parametrize("name", ANSWERS)
def test_a_saved_fit_gives_the_same_answers(name, tmp_path):
    released, fit = ANSWERS[name], opened(name)
    fit.save(tmp_path / "again.nc")
    for each in (fit, bs.load(tmp_path / "again.nc", custom={"decaying": answers.decaying})):
        words, numbers = answers.words(each), answers.numbers(each, np.array(released["new"]))
        assert {key: words.get(key) for key in released["words"]} == released["words"]
        for key, expected in released["numbers"].items():
            np.testing.assert_allclose(numbers[key], expected, rtol=1e-7, atol=1e-9, err_msg=key)
    assert fit.method in str(fit)
    if "log_evidence" in released:
        assert bs.evidence(fit, progress=False).log_evidence == released["log_evidence"]


@pytest.mark.parametrize("name", ["stpca-prepared-image", "gsppca-nuts", "spstpca-nonsmooth"])
def test_a_saved_fit_can_be_checked_and_simulated_from(name):
    fit = opened(name)
    assert {"observed", "low", "high", "passed", "advice"} <= set(bs.check_model(fit))
    assert bs.simulate(fit)["X"].shape == fit.idata["observed_data"]["X"].shape


def test_results_keep_their_attributes():
    """These classes are not exported, so only their objects show what they offer."""
    data = opened("stpca-nuts").idata["observed_data"]["X"]
    model, quiet = bs.StPCA(0), {"method": "laplace", "progress": False}
    comparison = bs.compare_models([model], data, draws=20, **quiet)
    calibration = bs.calibrate(model, like=data, replicates=2, **quiet)
    for result, names in (
        (comparison, "table best fits sensitivity notes reliable"),
        (calibration, "passed table ranks method unreliable failures frequencies draws notes"),
        (bs.vem(bs.GsPPCA(1), data), "selected ranking relevance evidence_path converged"),
    ):
        assert [name for name in names.split() if not hasattr(result, name)] == []
