"""The report on a model with options: its units, its noise by sample, and its outliers."""

import numpy as np
import pandas as pd
import pytest

import bayes_stpca as bs
from bayes_stpca import plots
from bayes_stpca.assessment.verdicts import verdicts
from tests.report.helpers import AWKWARD, Page, laid_out, titles


@pytest.fixture(scope="module")
def fit():
    coords = {"sensor": ["CO", "NO2"], "time": ("time", np.arange(15.0), {"units": "s"})}
    data = laid_out(coords, ("sensor", "time"), (2, 15))
    data[3] += 2 * np.random.default_rng(1).normal(size=(2, 15))
    data[6:] += 4
    ids, batch = [f"{AWKWARD[0]}{i}" for i in range(12)], ("sample", np.arange(12) // 6)
    data = np.exp(data).assign_coords(sample=ids, batch=batch).assign_attrs(units="pA")
    options = {"by": "sensor", "robust": True, "effects": ["label"], "adjust": ["batch"]}
    model = bs.StPCA(2, transformation="log", **options)
    return bs.laplace(model, data, draws=60, progress=False)


def test_the_page_explains_the_options_and_keeps_ids_as_text(fit, tmp_path):
    page = Page(bs.write_report(fit, tmp_path / "report.html"))
    assert {"outliers", "noise_scales"} <= page.figures
    for words in ("the data's log", "adjusted for batch", "fit knew label", "<script>3", "[NO2]"):
        assert words in page.text
    assert "not shown" not in page.text
    assert "script" not in {tag for tag, _ in page.elements}


def test_the_noisy_sample_is_named(fit):
    for figure in (plots.outliers(fit), plots.noise_scales(fit)):
        assert figure.axes[0].texts[0].get_text() == "<script>3"


def test_each_figure_has_its_own_units(fit):
    assert plots.loadings(fit).axes[0].get_ylabel() == "loading (log of pA)"
    figure = plots.prior_posterior(fit)
    labels = {title: a.get_xlabel() for title, a in zip(titles(figure), figure.axes, strict=True)}
    assert labels["noise_variance[CO]"].endswith("(log of pA, squared)")
    assert labels["length[NO2]"].endswith("(s)")
    assert labels["effect_variance[label]"].endswith("value")


def test_a_denoised_sample_is_in_the_datas_units_with_its_batch(fit):
    measured, signal, _ = (a.lines[0].get_ydata() for a in plots.denoised(fit, samples=[8]).axes)
    np.testing.assert_allclose(measured, fit.observations.data[8, 0])
    assert np.abs(np.log(signal / measured)).mean() < 0.5


def test_the_verdict_tells_a_large_misfit_from_a_small_one(fit):
    checks = pd.DataFrame(
        {
            "passed": False,
            "advice": ["Small.", "Large."],
            "factor": [1.1, 3],
            "matters": [False, True],
        }
    )
    both, small = verdicts(fit, checks).model, verdicts(fit, checks[:1]).model
    assert (both.passed, small.passed) == (False, False)
    assert both.details[:2] == ("Large.", "Small.")
    assert "1 of them by enough" in both.sentence
    assert small.sentence.startswith("Nearly") and small.is_minor
