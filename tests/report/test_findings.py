"""The sentences that open a report, and the figures of the effects."""

import math

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_stpca as bs
from bayes_stpca import plots
from bayes_stpca.data.features import Features
from bayes_stpca.report.findings import findings, trust
from bayes_stpca.report.places import strongest_places
from bayes_stpca.report.verdicts import verdicts
from tests.planted import planted
from tests.report.helpers import Page, quick_fit, titles


@pytest.fixture(scope="module")
def effects():
    return bs.compare_effects(planted(), progress=False)


def test_the_page_opens_with_the_findings(effects, tmp_path):
    page = Page(bs.write_report(planted(), tmp_path / "report.html", effects=effects))
    assert {"shares", "effect-0", "effect-1", "scores-0", "scores-1"} <= page.figures
    order = ["differ by label", "ill is above well", "accuracy", "differ by age", "odd"]
    order += ["be trusted?", "sampler work?", "Map of label", "as read", "s35"]
    assert sorted(order, key=page.text.index) == order
    assert "not shown" not in page.text


@pytest.mark.parametrize(
    ("factor", "words"),
    [
        (1e300, "decisive evidence that the samples differ by label (Bayes factor 10^300)"),
        (25, "strong evidence that the samples differ by label (Bayes factor 25)"),
        (2, "leave open whether"),
        (0.05, "strong evidence against"),
    ],
)
def test_the_words_follow_the_bayes_factor(effects, factor, words):
    found = findings(planted(), effects.assign(log_bayes_factor=math.log(factor)))
    assert words in found[0]
    assert ("clearest at" in found[1]) == (factor > 3)


def test_a_spoilt_effect_is_not_trusted(effects):
    spoilt = effects.assign(reliable=[False, True], note=["It is confounded.", ""])
    answer = trust(planted(), spoilt, verdicts(planted(), None))
    assert (answer.passed, answer.sentence) == (False, "Not those on label.")
    assert answer.details[0] == "label: It is confounded."
    assert findings(planted(), spoilt)[0].startswith("Not to be trusted")


def test_a_misfit_asks_for_care(exact):
    checks = pd.DataFrame({"passed": [False], "advice": [""]})
    assert trust(exact, None, verdicts(exact, checks)).sentence.startswith("With care")
    assert trust(exact, None, verdicts(exact, checks.assign(passed=True))).passed


def test_a_batch_behind_a_component_is_named(data):
    assert not any("batch" in line for line in findings(quick_fit(data), None))
    moved = data + 30 * (data["batch"] == "late") * np.cos(data["time"])
    assert "batch accounts for 100% of component 0" in findings(quick_fit(moved), None)[1]


def test_places_are_connected_regions_on_one_sensor():
    time = np.arange(10.0)[::-1]
    coords = {"sensor": ["CO", "NO"], "time": ("time", time, {"units": "s"})}
    features = Features.of(xr.DataArray(np.ones((3, 2, 10)), coords, ("sample", "sensor", "time")))
    strength = np.array([[0, 0, 5, 6, 4, 4, 0, 0, 0, 1], [0, 0, -4, 0, 0, 0, 0, 0, 0, 0]], float)
    assert strongest_places(features, strength.ravel()) == [
        ("sensor CO, time 6 to 7 s", {"sensor": 0, "time": 3}, True),
        ("sensor NO, time 7 s", {"sensor": 1, "time": 2}, False),
    ]
    assert not strongest_places(features, np.zeros(20))


def test_the_figures_show_the_fits_numbers(effects):
    fit = planted()
    figure = plots.effect(fit, "label")
    assert titles(figure) == ["label: ill less well"]
    np.testing.assert_allclose(
        figure.axes[0].lines[0].get_ydata(), fit.effect("label", ("ill", "well"))["mean"]
    )
    bars = [bar.get_width() for bar in plots.shares(fit).axes[0].patches]
    np.testing.assert_allclose(bars, 100 * np.append(effects["share"], 1 - effects["share"].sum()))
    ids = {text.get_text() for text in plots.scores(fit, by="age").axes[0].texts}
    assert len(ids) == 8 and ids < set(fit.observations.data["sample"].values)
