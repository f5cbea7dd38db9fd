"""What the scan finds, and what it must not. The many tries are those of `benchmarks.scan`."""

import math
from functools import partial

import numpy as np
import pytest
import xarray as xr

import bayes_stpca as bs
from bayes_stpca.assessment.effects.places import region_sentences
from bayes_stpca.data.censoring import censor
from bayes_stpca.data.features import labelled
from bayes_stpca.results.effect_tables import region_table
from bayes_stpca.scan.spreads import excess_variance, wider_level
from benchmarks import scan as tries
from tests.planted import ORDER, described, named, scanned

STEPS = np.arange(120)
LABEL = np.where(ORDER % 2, "case", "control")
IS_CASE = LABEL == "case"


def bump(at, width=2.5):
    return np.exp(-(((STEPS - at) / width) ** 2) / 2)


def varying_peaks(seed=0):
    rng = np.random.default_rng(seed)
    peaks = [bump(at) for at in (10, 25, 40, 80, 95, 110)]
    return rng.normal(5, 2, (36, 6)) @ peaks + 0.3 * rng.normal(size=(36, 120))


def regions_of(scanner, name="label", **options):
    return region_table(scanner.observations.features, scanner.regions(name, **options))


def test_small_peaks_among_large_ones_are_found_with_their_tops_and_signs():
    values = varying_peaks() + np.outer(IS_CASE, 1.5 * bump(55) - bump(68))
    scanner = scanned(described(values, label=LABEL))
    table = regions_of(scanner)
    assert scanner.log_bayes_factor("label") > math.log(100)
    np.testing.assert_allclose(table["time"], [55, 68], atol=1)
    np.testing.assert_allclose(table["difference"], [1.5, -1], atol=0.25)
    assert (table["time_to"] - table["time_from"] < 15).all()
    reverse = regions_of(scanner, between=("control", "case"))
    np.testing.assert_allclose(reverse["difference"], -table["difference"])


def test_no_difference_has_no_evidence_and_an_empty_table():
    scanner = scanned(described(varying_peaks(), label=LABEL))
    assert scanner.log_bayes_factor("label") < 1
    table = regions_of(scanner)
    assert table.empty
    assert list(table)[:4] == ["time", "time_from", "time_to", "difference"]


@pytest.mark.parametrize("height", [0.5, 2.5, 5.0])
def test_a_peak_that_leaks_into_the_only_score_makes_no_false_regions(height):
    rng = np.random.default_rng(0)
    studies = [tries.leak(height, rng) for _ in range(10)]
    outcomes = [tries.search(each, scanned(each.data, 1)) for each in studies]
    assert all(outcome["found"] for outcome in outcomes)
    assert sum(outcome["false"] for outcome in outcomes) <= 1


def test_a_peak_on_a_baseline_that_no_score_holds_is_found_by_its_surround():
    rng = np.random.default_rng(0)
    baseline = rng.normal(size=(36, 13)) @ [bump(at, 10) for at in range(0, 121, 10)]
    values = baseline + 0.02 * rng.normal(size=(36, 120)) + np.outer(IS_CASE, 0.3 * bump(50, 1.5))
    table = regions_of(scanned(described(values, label=LABEL), 1))
    assert len(table) == 1 and abs(table["time"][0] - 50) <= 1


def test_a_size_is_as_measured_whatever_the_models_units():
    values = np.exp(0.05 * np.random.default_rng(0).normal(size=(36, 120))) * 10
    values *= 1 + np.outer(IS_CASE, bump(60))
    scanner = scanned(described(values, label=LABEL), 1, transformation="log", scale="feature")
    assert regions_of(scanner)["difference"][0] == pytest.approx(10, abs=0.7)
    logs = scanner.differences("label", scanner.contrasts("label"), measured=False).difference
    assert logs[0, 60] == pytest.approx(math.log(2), abs=0.05)


def test_each_class_and_a_number_get_regions_of_their_own():
    label = named("class", ORDER % 3)
    age = np.random.default_rng(1).uniform(20, 70, 36)
    values = varying_peaks() + np.outer(ORDER % 3 == 2, 2 * bump(55)) + np.outer(age, bump(68) / 20)
    scanner = scanned(described(values, label=label, age=age), effects=["label", "age"])
    by_class = regions_of(scanner).iloc[0]
    assert (by_class["level"], by_class["versus"], by_class["time"]) == ("class 02", "the rest", 55)
    slope = regions_of(scanner, "age").iloc[0]
    assert abs(slope["time"] - 68) <= 1 and slope["difference"] == pytest.approx(0.05, abs=0.01)


def test_a_drift_is_the_rise_of_its_trend():
    values = varying_peaks() + np.outer(ORDER / 35, 3 * bump(60))
    scanner = scanned(described(values, day=ORDER), effects=[], drift="day")
    best = regions_of(scanner, "day").iloc[0]
    assert abs(best["time"] - 60) <= 1 and best["difference"] == pytest.approx(3, abs=0.5)


def test_sensors_named_features_and_scattered_points_are_named_in_their_own_terms():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(36, 120))
    label = {"label": ("sample", LABEL)}
    values = (noise + np.outer(IS_CASE, 3 * bump(60))).reshape(36, 3, 40)
    nose = xr.DataArray(values, label | {"sensor": list("abc")}, ("sample", "sensor", "time"))
    best = regions_of(scanned(nose)).iloc[0]
    assert best["sensor"] == "b" and best["time_from"] < 20 < best["time_to"]

    table = described(noise + np.outer(IS_CASE, 3 * (STEPS == 7)), label=LABEL)
    table = table.assign_coords(time=named("compound", STEPS))
    assert regions_of(scanned(table))["time"].tolist() == ["compound 07"]

    points = rng.uniform(0, 10, (120, 2))
    spot = 2 * np.exp(-np.sum((points - [3, 7]) ** 2, axis=1) / 2)
    cloud = labelled(noise + np.outer(IS_CASE, spot), points).assign_coords(label)
    best = regions_of(scanned(cloud)).iloc[0]
    assert 0 < best["location_0_from"] < 3 < best["location_0_to"] < 6
    assert 4 < best["location_1_from"] < 7 < best["location_1_to"]


def test_repeats_are_no_evidence():
    rng = np.random.default_rng(0)
    for data in (tries.days(rng) for _ in range(10)):
        assert scanned(data).log_bayes_factor("label") < math.log(10)
    ignorant = [scanned(tries.repeats(rng).drop_vars("subject")) for _ in range(10)]
    assert sum(each.log_bayes_factor("label") > math.log(10) for each in ignorant) >= 5


def test_the_guard_fires_for_a_small_wide_class_and_seldom_otherwise():
    rng = np.random.default_rng(0)
    wide = [scanned(tries.unequal(rng), 3) for _ in range(20)]
    assert sum(excess_variance(each, "label", None) is not None for each in wide) >= 17
    assert sum((wider_level(each, "label") or [""])[0] == "case" for each in wide) >= 12
    label = np.where(ORDER < 6, "case", "control")
    alike = [scanned(described(varying_peaks(seed), label=label), 3) for seed in range(40)]
    assert sum(excess_variance(each, "label", None) is not None for each in alike) <= 3
    assert sum(wider_level(each, "label") is not None for each in alike) <= 2


def test_a_difference_of_the_size_that_could_be_seen_is_usually_found():
    found = 0
    for seed in range(20):
        values = np.random.default_rng(seed).normal(size=(36, 120))
        size = scanned(described(values, label=LABEL)).detectable("label")[0, 60]
        values[IS_CASE, 60] += size
        found += 60 in regions_of(scanned(described(values, label=LABEL)))["time"].values
    assert found >= 13


@pytest.mark.slow
def test_planted_peaks_are_found_and_the_maps_cover_them(shared):
    studies = {name: (tries.PEAKS[name], bs.StPCA(3)) for name in ("scans", "masked", "gaps")}
    studies["leak"] = tries.leak, bs.StPCA(1)
    for name in ("nmr_urine_diabetes", "wine_nmr", "enose_wine"):
        data = bs.read(shared / "data" / f"{name}.npz")
        studies[name] = partial(tries.plant, data), bs.choose_model(data, progress=False).model

    totals = 0
    for name, (simulate, model) in studies.items():
        faint, clear = (tries.searches(simulate, model, height, 20) for height in (1.0, 2.5))
        assert clear["found"] >= 17, name
        assert faint["found"] >= faint["found by t-tests"], name
        assert (faint + clear)["false"] <= (faint + clear)["regions"] / 10, name
        totals += (faint + clear) / (2 * len(studies))
    # An e-nose's features are covered or missed all together, so one set's tries say little.
    assert 0.85 <= totals["features covered"] <= 0.95
    assert totals["peak covered"] >= 0.8 * 20


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["nmr_urine_diabetes", "wine_nmr", "enose_wine", "olive_ftir", "breath_enose"]
)
def test_random_labels_of_real_data_raise_few_alarms(shared, name):
    data = bs.read(shared / "data" / f"{name}.npz")
    counts = tries.false_alarms(data, bs.choose_model(data, progress=False).model, 100)
    assert counts["strong"] <= 10 and counts["with a region"] <= 10
    assert name == "breath_enose" or counts["true labels, nats"] > math.log(200)


def test_a_mostly_censored_region_is_a_bound_and_is_worded_so():
    values = 0.2 * np.random.default_rng(0).normal(size=(36, 120))
    values += np.outer(IS_CASE, 3 * bump(30) + bump(90))
    scanner = scanned(censor(described(values, label=LABEL), (None, 2.0)))
    table = regions_of(scanner).sort_values("time")
    assert table["is_bound"].tolist() == [True, False]
    bound = [region for region in scanner.regions("label") if region.is_bound]
    assert "above control by at least" in region_sentences(scanner.observations, "label", bound)[0]
