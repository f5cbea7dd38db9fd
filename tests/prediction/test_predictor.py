"""The averaged predictor with no model, on each kind of data."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from bayes_stpca._errors import InputError
from bayes_stpca.data.features import labelled
from bayes_stpca.prediction.predictor import AveragedPredictor

IS_CASE = np.arange(100) % 2 == 0
LABELS = np.where(IS_CASE, "case", "control")


def traces(height=3.0, seed=0):
    """Ten large peaks that vary, and a small one at 62 in the cases."""
    rng = np.random.default_rng(seed)
    steps = np.arange(120)
    peaks = np.exp(-((steps - np.linspace(5, 115, 10)[:, None]) ** 2) / 18)
    dose = rng.normal(size=100)
    values = 10 * rng.normal(size=(100, 10)) @ peaks + rng.normal(size=(100, 120))
    values += height * np.outer(IS_CASE, np.exp(-((steps - 62) ** 2) / 4))
    values += 3 * np.outer(dose, np.exp(-((steps - 23) ** 2) / 4))
    coords = {"label": ("sample", LABELS), "dose": ("sample", dose)}
    return labelled(xr.DataArray(values, coords, ("sample", "step")))


def predicted(data, name="label", new=None, scores=None, **options):
    """The last 60 samples, from the first 40."""
    scores = np.zeros((100, 0)) if scores is None else scores
    rng = np.random.default_rng(0)
    predictor = AveragedPredictor.of(data[:40], name, scores[:40], rng, **options)
    return predictor.predict((data if new is None else new)[40:], scores[40:])


def accuracy(prediction):
    return np.mean(prediction["probability"].idxmax("level").values == LABELS[40:])


def test_a_small_peak_among_large_ones_is_predicted():
    prediction = predicted(traces())
    assert accuracy(prediction) > 0.9
    assert sum(prediction.attrs["view_weights"]) == pytest.approx(1)
    assert "caution" not in prediction.attrs


def test_a_marker_on_a_varying_background_is_read_against_its_neighbours():
    rng = np.random.default_rng(0)
    steps = np.arange(2000)
    values = 5 * rng.normal(size=(100, 2000))
    values[:, 980:1020] = 0.1 * rng.normal(size=(100, 40)) + rng.normal(size=(100, 1))
    values += 2.5 * np.outer(IS_CASE, np.exp(-((steps - 1000) ** 2) / 18))
    prediction = predicted(labelled(values).assign_coords(label=("sample", LABELS)))
    assert accuracy(prediction) == 1  # The peak's height alone would give 89%.


def test_noise_gets_the_frequencies():
    probability = [predicted(traces(0, seed))["probability"] for seed in range(4)]
    assert np.abs(np.array(probability) - 0.5).mean() < 0.12


def test_a_number_has_intervals_that_cover():
    data = traces()
    prediction = predicted(data, "dose")
    dose = data["dose"].values[40:]
    assert np.std(prediction["mean"].values - dose) < 0.5
    assert np.mean((prediction["low"] < dose) & (dose < prediction["high"])) > 0.8


def test_scores_that_hold_the_answer_get_the_weight():
    scores = np.random.default_rng(1).normal(size=(100, 2)) + 6 * IS_CASE[:, None]
    prediction = predicted(traces(0), scores=scores)
    assert prediction.attrs["views"][0] == "scores" and accuracy(prediction) == 1


@pytest.mark.parametrize("kind", ["image", "points", "no locations"])
def test_other_kinds_of_features(kind):
    rng = np.random.default_rng(0)
    points = np.indices((10, 12)).reshape(2, -1).T + 0.0
    values = rng.normal(size=(100, 120))
    values += 2 * np.outer(IS_CASE, np.exp(-((points - 5) ** 2).sum(1) / 4))
    values[:, 7] = np.nan
    values[:, 8] = 0.1
    data = {
        "image": lambda: labelled(values.reshape(100, 10, 12)),
        "points": lambda: labelled(values, points + rng.uniform(-0.3, 0.3, points.shape)),
        "no locations": lambda: labelled(values).assign_coords(feature=np.arange(120).astype(str)),
    }[kind]()
    assert accuracy(predicted(data.assign_coords(label=("sample", LABELS)))) > 0.9


def test_units_do_not_matter():
    data = traces(1.5)
    assert_allclose(
        predicted(1e-9 * data)["probability"], predicted(data)["probability"], atol=1e-6
    )


def test_scattered_gaps_cost_little():
    data = traces()
    data.values[np.random.default_rng(0).random(data.shape) < 0.05] = np.nan
    assert accuracy(predicted(data)) > 0.85


def test_a_gap_over_the_marker_is_doubt_and_no_answer():
    data = traces(6.0)
    new = data.copy()
    new[:, 57:68] = np.nan
    new[:, 18:29] = np.nan
    sureness = predicted(data, new=new)["probability"].max("level")
    assert sureness.mean() < 0.75
    prediction = predicted(data, "dose", new)
    dose = data["dose"].values[40:]
    assert np.mean((prediction["low"] < dose) & (dose < prediction["high"])) > 0.75


def test_adjusted_offsets_are_removed():
    batch = np.arange(100) // 2 % 3
    data = traces(1.5).assign_coords(batch=("sample", batch))
    shifted = data + 50 * np.random.default_rng(0).normal(size=(3, 120))[batch]
    assert accuracy(predicted(shifted, adjust=("batch",))) > accuracy(predicted(data)) - 0.1
    with pytest.raises(InputError, match="which training lacked"):
        predicted(data, new=data.assign_coords(batch=("sample", batch + 1)), adjust=("batch",))


def test_unlabelled_samples_teach_nothing():
    data = traces().assign_coords(label=("sample", np.where(np.arange(100) < 6, "", LABELS)))
    other = data.copy()
    other[:6] = 1e3
    xr.testing.assert_identical(predicted(data), predicted(other))


@pytest.mark.parametrize(
    ("groups", "caution"),
    [(IS_CASE, "too few groups"), (np.where(IS_CASE, 0, np.arange(100)), "one group of case")],
)
def test_untested_probabilities_say_so(groups, caution):
    assert caution in predicted(traces().assign_coords(group=("sample", groups))).attrs["caution"]
