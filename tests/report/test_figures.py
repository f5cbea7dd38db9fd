import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import bayes_stpca as bs
from bayes_stpca import plots
from bayes_stpca.data.features import Features, labelled
from bayes_stpca.diagnostics.ranks import assess
from bayes_stpca.report import tiles
from bayes_stpca.report.canvas import Canvas
from tests.cases import traces
from tests.report.helpers import AWKWARD, cells, laid_out, quick_fit, skewed_calibration, titles

POINTS = np.random.default_rng(0).uniform(size=(30, 3))
LAYOUTS = {
    "bare": ("trace", traces().values, None),
    "sensors": ("trace", laid_out({"sensor": AWKWARD}, ("sensor", "time"), (3, 10)), None),
    "many sensors": ("image", laid_out({"s": [*"abcdefghij"]}, ("s", "time"), (10, 3)), None),
    "categories": (
        "bars",
        laid_out({"gas": [f"${i}^$" for i in range(30)]}, ("gas",), (30,)),
        None,
    ),
    "images": ("image", laid_out({"side": ["+", "$_$"]}, ("y", "side", "x"), (3, 2, 5)), None),
    "volume": ("image", laid_out({}, ("x", "y", "z"), (5, 2, 3)), None),
    "one wide": ("trace", laid_out({}, ("x", "y"), (30, 1)), None),
    "line": ("trace", traces().values, POINTS[:, 0]),
    "space": ("points", traces().values, POINTS),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_shows_each_mean_loading_once(name):
    kind, data, locations = LAYOUTS[name]
    fit = quick_fit(data, locations=locations)
    assert Canvas(fit.observations.features).kind == kind
    figure = plots.loadings(fit, components=1)
    panels = [c.axes[0] for c in figure.subfigs if c.get_label().startswith("Component 1")]
    if kind in ("trace", "bars"):
        shown = np.concatenate([line.get_ydata() for line in panels[0].lines[:-1]])
    else:
        shown = np.concatenate([cells(axes).ravel() for axes in panels])
    expected = fit.idata["feature_summary"]["loadings_mean"].sel(component=1).values
    np.testing.assert_array_equal(np.sort(shown[~np.isnan(shown)]), np.sort(expected.ravel()))
    assert all(tiles.cut(drawn) for drawn in (figure, plots.data(fit)))
    assert all(plot(fit).axes for plot in (plots.prior_predictive, plots.denoised, plots.residuals))


def test_an_image_lies_on_its_sorted_axes_with_its_mask():
    coords = {"y": ("y", [3.0, 1, 2], {"units": "V"}), "x": np.arange(10.0)}
    data = laid_out(coords, ("y", "x"), (3, 10)).copy()
    data[:, 0, 4] = np.nan
    canvas = Canvas(features := Features.of(labelled(data)))
    (axes,) = canvas.show(canvas.sheet(1), features.flatten(data.values[0]), "title", "value")
    np.testing.assert_array_equal(cells(axes), data[0].sortby("y"))
    assert (axes.get_ylabel(), axes.get_ylim()) == ("y (V)", (0.5, 3.5))


def test_a_spectrum_runs_downward_and_is_not_drawn_across_its_gap():
    ppm = np.r_[np.linspace(0.5, 4.5, 15), np.linspace(8, 12, 15)]
    axes = plots.loadings(quick_fit(laid_out({"ppm": ppm}, ("ppm",), (30,)))).axes[0]
    x, y = axes.lines[0].get_data()
    assert axes.xaxis_inverted()
    np.testing.assert_array_equal(x[~np.isnan(y)], ppm)
    np.testing.assert_array_equal(np.isnan(y), (x > 4.5) & (x < 8))
    assert np.isnan(y).any() and len(axes.collections[0].get_paths()) == 2


def test_a_logarithmic_axis_has_no_gaps():
    data = labelled(laid_out({"f": np.geomspace(1, 1e6, 30)}, ("f",), (30,)))
    assert len(Canvas(Features.of(data)).x) == 30


def test_bands_and_scores_are_the_posteriors(approximate):
    posterior = approximate.idata["posterior"].to_dataset().isel(chain=0)
    band = plots.loadings(approximate).axes[0].collections[0].get_paths()[0].vertices
    first = posterior["loadings"].isel(component=0, time=0).values
    ends = np.unique(band[band[:, 0] == 0, 1])
    assert np.mean((first > ends[0]) & (first < ends[1])) == pytest.approx(0.9, abs=0.04)

    axes = plots.scores(approximate, by="batch").axes[0]
    np.testing.assert_allclose(axes.lines[1].get_xydata(), posterior["scores"].mean("draw")[6:])
    bars = np.array(axes.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(bars.T, posterior["scores"][..., 0].quantile([0.05, 0.95], "draw"))
    assert axes.get_xlabel() == "score on component 0"


def test_a_denoised_sample_and_its_residual_sum_to_the_data(approximate, data):
    read, signal, rest = (
        a.lines[0].get_ydata() for a in plots.denoised(approximate, samples=3).axes
    )
    np.testing.assert_allclose(read, data[3])
    np.testing.assert_allclose(signal + rest, read)
    assert np.abs(signal - approximate.denoise(data[3]).values[0]).max() < 0.2 * rest.std()


def test_labels_show_as_typed(approximate):
    axes = plots.scores(approximate).axes[0]
    texts = [*axes.get_legend().get_texts(), plots.loadings(approximate).axes[0].yaxis.label]
    assert {text.get_text() for text in texts} == {*AWKWARD, "loading ($m_{V$)"}
    assert not any(text.get_parse_math() for text in texts)


def test_fifty_classes_differ_and_fit_in_their_key(approximate):
    tree = approximate.idata.copy()
    many = xr.concat([tree["observed_data"].to_dataset()] * 25, "sample")
    names = [f"a substance with a long name {i % 50}" for i in range(300)]
    many = many.assign_coords(sample=np.arange(300), label=("sample", names))
    scores = np.tile(tree["posterior"]["scores"].values, (1, 1, 25, 1))
    groups = {"observed_data": many, "posterior": xr.Dataset({"scores": ([*"abcd"], scores)})}
    groups["constant_data"] = tree["constant_data"].to_dataset()
    figure = plots.scores(bs.Fit(xr.DataTree.from_dict(groups), approximate.model))
    assert len({(line.get_color(), line.get_marker()) for line in figure.axes[0].lines}) == 50
    figure.draw_without_rendering()
    cell = figure.subfigs[-1]
    assert len({text.get_text() for text in cell.legends[0].get_texts()}) == 50
    assert all(cell.bbox.contains(*c) for c in cell.legends[0].get_window_extent().corners())


def test_arviz_draws_on_our_panels(exact):
    ranks, energy, priors = (p(exact) for p in (plots.ranks, plots.energy, plots.prior_posterior))
    assert all(isinstance(figure, Figure) for figure in (ranks, energy, priors))
    assert "component_variance[0]" in titles(ranks)
    for axes in ranks.axes:
        envelope = axes.collections[0].get_paths()[0].vertices[:, 1]
        assert len(axes.lines) == 2 and 0 < np.abs(envelope).max() < 0.3
    assert len(energy.axes[1].lines) == 2
    prior, posterior = priors.axes[titles(priors).index("noise_variance")].lines
    median = np.log10(exact.idata["posterior"]["noise_variance"].median())
    assert np.interp(median, *posterior.get_data()) == pytest.approx(0.5, abs=0.05)
    assert prior.get_color() != posterior.get_color()


def test_only_skewed_ranks_leave_their_band():
    figure = plots.calibration(skewed_calibration())
    assert titles(figure) == ["even: passed", "skewed: FAILED"]
    even, skewed = (axes.lines[0].get_ydata() for axes in figure.axes)
    band = figure.axes[1].collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose(even, 0, atol=1e-12)
    assert skewed.max() == pytest.approx(0.5) and band.max() < 0.2


def test_a_line_leaves_its_band_only_if_its_quantity_fails():
    result, rng = skewed_calibration(), np.random.default_rng(0)
    powers = np.linspace(1, 1.8, 24)
    result.ranks = pd.DataFrame((100 * rng.random((200, len(powers))) ** powers).astype(int))
    result.table = assess(result.ranks)
    inside = []
    for axes in plots.calibration(result).axes:
        band = pd.DataFrame(axes.collections[0].get_paths()[0].vertices).groupby(0)[1]
        line = axes.lines[0].get_ydata()
        inside.append(((band.min() <= line) & (line <= band.max())).all())
    assert 0 < sum(inside) < len(powers)
    assert inside == result.table["passed"].tolist()


def test_what_cannot_be_drawn_gets_a_sentence(approximate):
    calls = {
        "no chains": lambda: plots.ranks(approximate),
        "Only GsPPCA": lambda: plots.inclusion(approximate),
        "from 0 to 1": lambda: plots.loadings(approximate, components=[2]),
        "from 0 to 11": lambda: plots.denoised(approximate, samples=[12]),
        "'label'": lambda: plots.scores(approximate, by="colour"),
        "A fit from": lambda: plots.data("fit.nc"),
        "compare_models": lambda: plots.evidence(approximate),
    }
    for message, call in calls.items():
        with pytest.raises(bs.InputError, match=message):
            call()


def test_pictures_shrink_to_the_budget(approximate, monkeypatch):
    pictures = tiles.cut(plots.denoised(approximate))
    budget = sum(len(tile.png) for tile in pictures) * 2 // 3
    monkeypatch.setattr(tiles, "BUDGET", budget)
    tiles.shrink(pictures)
    assert sum(len(tile.uri.partition(",")[2]) for tile in pictures) <= budget + 4 * len(pictures)
