"""The figures of the effects, and of their validation."""

import numpy as np
import pytest
import sklearn.metrics

import bayes_stpca as bs
from bayes_stpca import plots
from bayes_stpca.assessment import answers
from bayes_stpca.report import portraits, tiles
from tests.planted import fit_to, planted, study
from tests.report.helpers import titles

LAYOUTS = {
    "sensors": {"sensor": ["CO", "NO"], "time": np.arange(15.0)},
    "many sensors": {"sensor": list("abcdefghij"), "time": np.arange(3.0)},
    "image": {"x": np.arange(5.0), "y": np.arange(6.0)},
    "names": {"peak": [f"peak {i}" for i in range(30)]},
}


def portrait_of(fit):
    return answers.portrait(fit, "label", fit.regions("label"))


def test_the_figures_show_the_fit_s_numbers():
    fit = planted()
    figure = plots.effect(fit, "label")
    assert titles(figure) == ["label: ill less well"]
    np.testing.assert_allclose(
        figure.axes[0].lines[0].get_ydata(), fit.effect("label", ("ill", "well"))["mean"]
    )
    shares = fit.idata["posterior"]["effect_share"].mean(("chain", "draw")).values
    bars = [bar.get_width() for bar in plots.shares(fit).axes[0].patches]
    np.testing.assert_allclose(bars, 100 * np.append(shares, 1 - shares.sum()))
    ids = {text.get_text() for text in plots.scores(fit, by="age").axes[0].texts}
    assert len(ids) == 8 and ids < set(fit.observations.data["sample"].values)


def test_the_opening_picture_has_the_means_the_difference_and_the_regions():
    fit = planted()
    above, below = portraits.drawn(fit, portrait_of(fit), narrow=False).axes
    means = [line.get_ydata() for line in above.lines]
    np.testing.assert_allclose(means, study().groupby("label").mean())
    difference = fit.effect("label", ("ill", "well"), measured=True)["mean"]
    np.testing.assert_allclose(below.lines[0].get_ydata(), difference)
    best = below.patches[0]
    assert best.get_x() < 3 < best.get_x() + best.get_width()


def test_with_three_classes_the_picture_shows_the_difference_that_the_table_gives():
    data = study()
    fit = fit_to(data.assign_coords(label=("sample", np.resize(["ill", "well", "young"], 36))))
    portrait = portrait_of(fit)
    best = portrait.regions.iloc[0]
    assert portrait.difference.title == "label: ill less the rest"
    at_top = portrait.difference.values["mean"].sel(time=best["time"])
    assert float(at_top) == pytest.approx(best["difference"])


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_has_an_opening_picture_with_its_best_region(layout):
    flat = study()
    shape = [len(values) for values in layout.values()]
    labels = {name: flat[name].variable for name in ("label", "age")}
    data = type(flat)(flat.values.reshape(-1, *shape), labels | layout, ("sample", *layout))
    fit = fit_to(data)
    figure = portraits.drawn(fit, portrait_of(fit), narrow=True)
    assert figure.axes[-1].patches
    assert not tiles.uncut(figure, "").is_wide


def test_the_validation_s_figures_show_its_numbers():
    result = bs.validate(study(size=1.0), "label", progress=False)
    figure = plots.validation(result)
    roc, confusion, _ = figure.axes
    assert titles(figure) == ["ROC curve", "Confusion table", "Calibration"]
    area = sklearn.metrics.auc(*roc.lines[0].get_data())
    assert area == pytest.approx(result.metrics.loc["auc", "value"])
    assert [int(text.get_text()) for text in confusion.texts] == [*result.confusion.values.ravel()]
