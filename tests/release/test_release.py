"""The two promises to users of 0.1.0: their programs run, and their saved fits open.

Two releases had that number, before and after the models' options. They wrote the surfaces and all
of `saved/`, which are never regenerated.
"""

import json
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import bayes_stpca as bs
from bayes_stpca.data import netcdf
from tests.release import answers, surface

HERE = Path(__file__).parent
SURFACES = [json.loads(path.read_text()) for path in sorted(HERE.glob("surface*.json"))]
NAMES = [item for released in SURFACES for item in released["names"].items()]
COMMANDS = [item for released in SURFACES for item in released["commands"].items()]
ANSWERS = {
    name: released
    for path in sorted((HERE / "saved").glob("answers*.json"))
    for name, released in json.loads(path.read_text()).items()
}
# The breaks that the changelog lists.
REMOVED_ARGUMENTS = {"candidates"}
RENAMED = {
    "log_likelihood": "conditional_log_likelihood",
    "component_variance": "loading_eigenvalue",
}


def renamed(key):
    """What a group or a variable of a released fit is now called."""
    for old, new in RENAMED.items():
        key = key.replace(old, new)
    return key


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
    for path, _ in NAMES:
        *parents, name = path.split(".")
        owner = reduce(getattr, parents, bs)
        if not hasattr(examples.get(owner, owner), name):
            missing.append(path)
    assert not missing
    assert {path for path, _ in NAMES if "." not in path} <= set(bs.__all__)


@pytest.mark.parametrize(("path", "released"), [item for item in NAMES if item[1]])
def test_every_argument_keeps_its_name_position_and_default(path, released):
    now = surface.arguments(reduce(getattr, path.split("."), bs))
    for name in released.keys() - REMOVED_ARGUMENTS:
        assert released[name].items() <= now[name].items(), name
    assert all("default" in now[name] for name in now.keys() - released.keys())


@pytest.mark.parametrize(("command", "released"), COMMANDS)
def test_every_flag_keeps_its_name_and_default(command, released):
    now = surface.commands()[command]
    assert {flag: now.get(flag) for flag in released} == released
    assert not any(now[flag]["required"] for flag in now.keys() - released.keys())


@pytest.mark.parametrize("name", ANSWERS)
def test_a_saved_fit_gives_the_same_answers(name, tmp_path):
    released = ANSWERS[name]
    fit = opened(name)
    fit.save(tmp_path / "again.nc")
    again = bs.load(tmp_path / "again.nc", custom={"decaying": answers.decaying})
    xr.testing.assert_identical(again.idata, fit.idata)
    words = answers.words(fit)
    assert {key: words.get(renamed(key)) for key in released["words"]} == released["words"]
    numbers = answers.numbers(fit, answers.new_samples(fit, released))
    for key, expected in released["numbers"].items():
        given = numbers[renamed(key)]
        # The verdict judges one more quantity than it did, so its worst figures can only be worse.
        if key == "diagnostics r_hat":
            assert given >= expected - 1e-9
        elif key.startswith("diagnostics ess"):
            assert given <= expected + 1e-9
        else:
            np.testing.assert_allclose(given, expected, rtol=1e-7, atol=1e-9, err_msg=key)
    assert fit.method in str(fit)
    if "log_evidence" in released:
        assert bs.evidence(fit, progress=False).log_evidence == released["log_evidence"]


@pytest.mark.parametrize("name", ANSWERS)
def test_a_saved_fit_opens_whole(name):
    written = netcdf.from_file(HERE / "saved" / f"{name}.nc")
    tree = opened(name).idata
    assert tree.attrs.items() >= (written.attrs | {"format_version": 2}).items()
    assert "log_likelihood" not in tree.children
    for group, node in written.children.items():
        for key, variable in node.variables.items():
            xr.testing.assert_identical(tree[renamed(group)].variables[renamed(key)], variable)


def test_the_released_imports_work():
    from bayes_stpca.estimators import BayesianPCA
    from bayes_stpca.studies.recipes import thesis_recipe

    assert callable(BayesianPCA) and callable(thesis_recipe)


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
