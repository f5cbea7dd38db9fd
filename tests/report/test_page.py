import shutil

import jax.numpy as jnp
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import bayes_stpca as bs
from bayes_stpca import kernels, plots
from bayes_stpca.results import collection
from tests.report.helpers import AWKWARD, Page, quick_fit, titles

ALWAYS = {"data", "prior_predictive", "prior_posterior", "denoised", "residuals", "outliers"}
ALWAYS |= {"leave_one_out"}


@pytest.fixture(scope="module")
def report(exact, approximate, data, tmp_path_factory):
    """A report with every section, and the state of matplotlib before and after it."""
    models = {k: bs.StPCA(k, kernels.Independent()) for k in (0, 1, 2)}
    comparison = bs.compare_models(models, data, method="laplace", draws=120, progress=False)
    calibration = bs.calibrate(
        models[2], like=data, replicates=20, method="laplace", progress=False
    )
    before = dict.copy(matplotlib.rcParams), plt.get_fignums()
    path = bs.write_report(
        exact,
        tmp_path_factory.mktemp("report") / "report.html",
        approximations={"<i>$a^$": approximate},
        comparison=comparison,
        calibration=calibration,
    )
    return path, before, (dict.copy(matplotlib.rcParams), plt.get_fignums())


def test_the_report_has_every_part(report):
    page = Page(report[0])
    assert page.figures == ALWAYS | {"loadings", "scores-0", "scores-1", "ranks", "energy"} | {
        "approximation",
        "evidence",
        "calibration",
    }
    order = ["simulated, not measured", "sampler work?", "model fit?", "good enough?", "as read"]
    assert sorted(order, key=page.text.index) == order
    assert "not shown" not in page.text
    assert all(attrs["alt"] for tag, attrs in page.elements if tag == "img")
    assert report[0].stat().st_size < 5e6
    assert list(report[0].parent.iterdir()) == [report[0]]


def test_text_shows_as_typed(report):
    page = Page(report[0])
    assert all(text in page.text for text in (*AWKWARD, "<b>waves</b>", "<i>$a^$"))
    assert not {"script", "b", "i"} & {tag for tag, _ in page.elements}


def test_matplotlib_is_left_alone(report):
    assert report[1] == report[2]


def test_it_opens_offline_and_fits_any_screen(report):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    address, requests, errors = report[0].as_uri(), [], []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        for width in (360, 1400):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert errors == []


def test_its_code_repeats_the_fit(report, exact, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bs, "write_report", lambda *_, **__: None)
    exact.save("fit.nc")
    exec(Page(report[0]).code, names := {})
    xr.testing.assert_allclose(*(f.idata["posterior"].to_dataset() for f in (names["fit"], exact)))
    assert list(names["approximations"]) == ["<i>$a^$"]


@pytest.mark.parametrize("k", [0, 1])
def test_few_components_of_a_bare_array(data, k, tmp_path):
    page = Page(bs.write_report(quick_fit(data.values, k), tmp_path / "report.html"))
    assert page.figures == ALWAYS | ({"loadings", "scores-0"} if k else set())
    assert "simulated" not in page.text


def test_thinned_draws_keep_their_bands(data, monkeypatch):
    whole = quick_fit(data)
    monkeypatch.setattr(collection, "FEATURE_BUDGET", 1)
    thinned = quick_fit(data)
    assert "feature_draws" in thinned.idata.children
    bands = [
        plots.loadings(f).axes[0].collections[0].get_paths()[0].vertices for f in (whole, thinned)
    ]
    sd = float(whole.idata["feature_summary"]["loadings_sd"].max())
    np.testing.assert_allclose(*bands, atol=sd)
    assert len(plots.denoised(thinned).axes) == 6


def test_a_kernel_that_was_not_saved_is_explained(data, tmp_path):
    def decay(t1, t2):
        return jnp.exp(-jnp.abs(t1 - t2).sum())

    model = bs.StPCA(2, kernels.Custom(decay))
    bs.laplace(model, data, draws=120, progress=False).save(tmp_path / "fit.nc")
    page = Page(bs.write_report(bs.load(tmp_path / "fit.nc"), tmp_path / "report.html"))
    assert "Prior predictive draws: not shown. This needs decay" in page.text
    assert "loadings" in page.figures and "# Define decay" in page.code


def test_an_improper_prior_has_no_prior_predictive(data, tmp_path):
    model = bs.StPCA(2, noise_variance="jeffreys")
    fit = bs.laplace(model, data, variant="block", draws=120, progress=False)
    page = Page(bs.write_report(fit, tmp_path / "report.html"))
    assert "prior_predictive" not in page.figures and "is improper" in page.text


@pytest.mark.slow
def test_selected_features_are_shown(data, tmp_path):
    fit = bs.laplace(bs.GsPPCA(2), data, draws=120, progress=False)
    assert "inclusion" in Page(bs.write_report(fit, tmp_path / "report.html")).figures
    shown = plots.inclusion(fit).axes[0].lines[0].get_ydata()
    np.testing.assert_array_equal(shown, fit.idata["feature_summary"]["inclusion_probability"])


@pytest.mark.slow
def test_exact_zeros_are_shown(data, tmp_path):
    model = bs.SpStPCA(2, kernels.Matern(length=3.0, nugget=0.1), l1_scale=0.05)
    fit = bs.laplace(model, data, draws=120, progress=False)
    assert "sparsity" in Page(bs.write_report(fit, tmp_path / "report.html")).figures
    zeros = float((fit.mode["loadings"].sel(component=1) == 0).mean())
    assert zeros and titles(plots.sparsity(fit))[2].endswith(f" {zeros:.0%} zero")


def test_bad_arguments_leave_an_old_report(approximate, tmp_path):
    (path := tmp_path / "report.html").write_text("old")
    with pytest.raises(bs.InputError, match="folder that exists"):
        bs.write_report(approximate, tmp_path / "absent" / "report.html")
    with pytest.raises(bs.InputError, match="nuts or gibbs first"):
        bs.write_report(approximate, path, approximations={"itself": approximate})
    assert path.read_text() == "old"
