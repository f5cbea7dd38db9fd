"""`compare_effects`: its Bayes factors, its caveats on the design, and their wording."""

import math

import numpy as np
import pytest
import scipy.special
import scipy.stats

import bayes_stpca as bs
from bayes_stpca._progress import Progress
from bayes_stpca._runtime import numerics
from bayes_stpca.assessment.effects.confounding import caveats
from bayes_stpca.assessment.effects.factors import BayesFactors, LogFactor, bridged, reweighted
from bayes_stpca.assessment.effects.maps import all_regions, effect_maps
from bayes_stpca.assessment.effects.marginal import ScoreMarginal
from bayes_stpca.assessment.effects.provisional import provisional_findings
from bayes_stpca.assessment.effects.table import whole_factor
from bayes_stpca.assessment.effects.wording import effect_findings
from bayes_stpca.data.terms import Roles
from bayes_stpca.data.units import Units
from bayes_stpca.inference.gibbs.sampler import gibbs
from bayes_stpca.inference.posterior import Posterior
from benchmarks import scan as tries
from tests.planted import MODEL, ORDER, TIME, fit_to, planted, study


def with_columns(data, **columns):
    return data.assign_coords({name: ("sample", values) for name, values in columns.items()})


def test_a_planted_effect_is_found_and_worded():
    table = bs.compare_effects(planted(), progress=False)
    assert list(table.index) == ["label", "age"]
    assert table["reliable"].all()
    assert (table["log_bayes_factor"] > math.log(100)).all()
    assert ((table["low"] < table["share"]) & (table["share"] < table["high"])).all()
    assert (table["held"] > 0.95).all()
    parts = np.exp(table[["components_log_bayes_factor", "local_log_bayes_factor"]])
    np.testing.assert_allclose(np.exp(table["log_bayes_factor"]), parts.mean(axis=1))

    whether, where = effect_findings(planted(), table)["label"][:2]
    best = all_regions(planted()).iloc[0]
    assert "decisive evidence that the samples differ by label" in whether
    assert best["effect"] == "label" and abs(best["time"] - 3) < 0.4
    assert f"ill is above well by {best['difference']:.3g}" in where
    assert "ill is above well by" in provisional_findings(study(), MODEL)[0]
    titles = [maps[0].title for maps in effect_maps(planted()).values()]
    assert titles == ["label: ill less well", "Per unit of age"]


def test_no_effect_is_found_where_there_is_none_and_its_limit_is_given():
    fit = fit_to(
        with_columns(study(), label=ORDER % 2, age=np.random.default_rng(5).normal(size=36))
    )
    table = bs.compare_effects(fit, progress=False)
    assert (table["log_bayes_factor"] < 1).all()
    assert all_regions(fit).empty
    assert all("could have seen" in said[1] for said in effect_findings(fit, table).values())


def test_a_difference_outside_the_components_is_found():
    data = study(size=0)
    data = data + 3 * np.outer(np.random.default_rng(2).normal(size=36), np.cos(TIME))
    data = data + 2 * np.outer(data["label"] == "ill", np.arange(30) == 23)
    fit = fit_to(data)
    row = bs.compare_effects(fit, progress=False).loc["label"]
    assert row["components_log_bayes_factor"] < 1 < math.log(100) < row["log_bayes_factor"]
    assert fit.regions("label")["time"].tolist() == [TIME[23]]


def test_an_interaction_that_nobody_asked_about_is_pointed_out():
    data = study(size=0, slope=0)
    crossover = np.where(data["label"] == "ill", 2, -1) * (data["age"].values - 45) / 20
    fit = fit_to(data + np.outer(crossover, np.exp(-((TIME - 3) ** 2))))
    findings = effect_findings(fit, bs.compare_effects(fit, progress=False))
    assert "add label:age to the effects" in findings["label"][-1]


@pytest.mark.parametrize("unequal", [False, True])
def test_the_variance_is_integrated_out_as_by_plain_quadrature(unequal):
    data, rng = study(), np.random.default_rng(0)
    model, observations = bs.StPCA(2, unequal_components=unequal, effects=["label"]).prepare(data)
    z = observations.design.to_rows(1.0 * (data["label"].values[:, None] == ["ill", "well"]))
    rows, logs = rng.normal(size=(3, 35, 2)) + z @ rng.normal(size=(2, 2)), np.linspace(-9, 7, 200)
    terms = []
    for ratio in np.exp(logs):
        omega = (np.eye(35) + ratio * z @ z.T) / (1 + ratio)
        gram = rows.mT @ np.linalg.solve(omega, rows)
        tail = 39 * np.linalg.slogdet(np.eye(2) + gram)[1] if unequal else np.einsum("bii", gram)
        terms.append(-np.linalg.slogdet(omega)[1] - tail / 2)
    masses = scipy.stats.norm.pdf(logs, -1.5, 1.5)[:, None] * (logs[1] - logs[0])
    found = ScoreMarginal(model.score_prior, observations).log_density(rows, rng)
    np.testing.assert_allclose(
        found.mean(0), scipy.special.logsumexp(terms, 0, b=masses), atol=0.03
    )


def test_a_doubt_on_the_components_spoils_the_whole_factor_unless_the_local_one_decides():
    failed = LogFactor(math.nan, math.nan)
    decided = whole_factor(failed, 20.0)
    assert decided.value == 20 - math.log(2) and decided.notes and not decided.problems
    assert whole_factor(failed, -1.0).problems
    assert whole_factor(LogFactor(9.0, 0.1, ("No mode.",)), 1.0).problems == ("No mode.",)
    assert math.isnan(whole_factor(LogFactor(9.0, 0.1), math.nan).value)


def log_ratios(gap, side, rng):
    """Of two unit normals `gap` apart whose masses differ by e³, at draws from one of them."""
    return 3 + side * gap**2 / 2 + gap * rng.normal(size=(2, 500))


def test_the_estimators_are_right_or_decline():
    rng = np.random.default_rng(0)
    near = reweighted(-log_ratios(0.7, 1, rng))
    assert -near.value == pytest.approx(3, abs=3 * near.error) and near.error < 0.05
    assert reweighted(-log_ratios(3, 1, rng)) is None
    apart = bridged(log_ratios(3, 1, rng), log_ratios(3, -1, rng))
    assert apart.value == pytest.approx(3, abs=3 * apart.error) and apart.error < 0.15
    assert bridged(log_ratios(9, 1, rng), log_ratios(9, -1, rng)) is None


@pytest.mark.slow
@pytest.mark.parametrize(("size", "unequal"), [(0.6, True), (3.0, True), (6.0, False)])
@pytest.mark.parametrize("sampler", [bs.nuts, gibbs])
def test_the_bayes_factor_is_the_ratio_of_two_evidences(sampler, size, unequal):
    data = study(size=size)
    model = MODEL._replace(unequal_components=unequal)
    fits = [sampler(model._replace(effects=e), data, progress=False) for e in (["label"], [])]
    whole, reduced = (bs.evidence(fit, progress=False) for fit in fits)
    row = bs.compare_effects(fits[0], progress=False).loc["label"]
    error = math.hypot(whole.error, reduced.error, row["error"], 0.05)  # The last is for the part.
    assert row["reliable"] and error < 0.3
    assert row["components_log_bayes_factor"] == pytest.approx(
        whole.log_evidence - reduced.log_evidence, abs=3 * error
    )


LABEL = ORDER % 3 == 0
DESIGNS = {
    "crossed": ({"batch": ORDER // 9}, ["batch"], None, False),
    "the same": ({"batch": LABEL}, ["batch"], "fully confounded with batch", True),
    "nested": ({"batch": ORDER % 6}, ["batch"], "is fixed by batch", False),
    "nearly": ({"batch": LABEL | (ORDER == 1)}, ["batch"], "largely confounded with batch", False),
    "unmodelled": ({"batch": LABEL}, [], "fully confounded with batch", True),
    "subjects": ({"group": ORDER % 12}, ["group"], None, False),
    "replicates": ({"group": ORDER % 12}, [], "leaves out the data's group", True),
    "blanks": ({"group": np.where(ORDER, ORDER % 12, np.nan)}, [], "leaves out the data's", True),
    "a column with no role": ({"jar": ORDER % 12}, [], "leaves jar out", True),
    "the same with a role": ({"jar": (ORDER % 12).astype(str)}, ["jar"], "is fixed by jar", False),
    "no replicates": ({"group": ORDER}, [], None, False),
}


@pytest.mark.parametrize(("columns", "others", "words", "fatal"), DESIGNS.values(), ids=DESIGNS)
def test_what_the_design_cannot_tell_apart_is_named(columns, others, words, fatal):
    data = with_columns(study(), **columns)
    model, observations = bs.StPCA(1, effects=["label", *others]).prepare(data)
    roles = Roles(model.effects)
    remarks = caveats(Units.of(observations.data, roles, "label"), roles, observations)
    expected = [(True, fatal)] if words else []
    assert [(words in remark.sentence, remark.is_fatal) for remark in remarks] == expected


def test_a_group_that_is_left_out_spoils_the_verdict():
    table = bs.compare_effects(fit_to(with_columns(study(), group=ORDER % 12)), progress=False)
    assert not table.loc["label", "reliable"]
    assert "add group to the effects" in table.loc["label", "note"]


def test_a_fit_without_effects_is_refused():
    with pytest.raises(bs.InputError, match="no effects to compare"):
        bs.compare_effects(bs.Fit(planted().idata, bs.StPCA(2)))


@pytest.mark.slow
def test_the_sparse_model_weighs_an_effect_by_its_own_laplace():
    model = bs.SpStPCA(2, effects=["label"])
    found, absent = (
        bs.compare_effects(bs.laplace(model, study(size=size), progress=False), progress=False)
        for size in (3.0, 0.0)
    )
    assert (
        found.loc["label", "log_bayes_factor"] > 5 and absent.loc["label", "log_bayes_factor"] < 1
    )
    assert found.loc["label", "share"] > 2 * absent.loc["label", "share"]


@pytest.mark.slow
@pytest.mark.parametrize("name", tries.NULLS)
def test_the_whole_factor_raises_few_alarms(name):
    rng = np.random.default_rng(0)
    studies = (tries.NULLS[name](rng) for _ in range(20))
    rows = tries.whole_factors(studies, bs.StPCA(3, unequal_components=True))
    assert (rows["log_bayes_factor"] >= math.log(10)).sum() <= 4


@pytest.mark.slow
def test_a_larger_spread_is_named_and_is_no_shift(shared):
    data = bs.read(shared / "failing" / "studies" / "unequal_spread.csv")
    fit = fit_to(data, bs.StPCA(3, unequal_components=True, effects=["label"]))
    table = bs.compare_effects(fit, progress=False)
    assert table.loc["label", "log_bayes_factor"] < math.log(10)
    assert "case have a larger spread" in effect_findings(fit, table)["label"][-1]


@pytest.mark.slow
@pytest.mark.parametrize("model", [bs.StPCA(2), bs.SpStPCA(2), bs.GsPPCA(2)])
def test_the_fit_without_an_effect_reuses_the_search_and_gives_a_fresh_ones_evidence(model):
    fit = fit_to(study(), model._replace(effects=["label"]))
    stages = Stages()
    with numerics():
        Posterior.behind(fit).targets(Progress(False))
        reused = BayesFactors(fit, np.random.default_rng(0), stages)._without("label")
        reused.targets(stages)
        assert not stages.begun
        fresh = Posterior(reused.model, fit.observations)
        (target, mode, *_), (_, fresh_mode, *_) = (p.modes(stages)[0] for p in (reused, fresh))
    assert target.parameters.values(mode.point)["effect_variance[label]"] < 1e-12
    if not isinstance(model, bs.SpStPCA):  # Its mode is that of a stand-in for its density.
        assert mode.log_evidence == pytest.approx(fresh_mode.log_evidence, abs=0.05)


class Stages(Progress):
    """Keeps the names of the steps that were begun."""

    def __init__(self):
        super().__init__(False)
        self.begun = []

    def stage(self, description, total=None):
        self.begun.append(description)


@pytest.mark.slow
def test_unlabelled_samples_stay_in_the_fit_and_are_predicted(shared):
    data = bs.read(shared / "failing" / "studies" / "unlabelled_na.csv")
    fit = fit_to(data, bs.StPCA(2, unequal_components=True, effects=["diagnosis"]))
    row = bs.compare_effects(fit, progress=False).loc["diagnosis"]
    assert row["reliable"] and row["log_bayes_factor"] > math.log(10)
    assert fit.effect("diagnosis")["level"].values.tolist() == ["case", "control"]
    predicted = fit.predict(data[20:], "diagnosis")["probability"].idxmax("level")
    assert predicted.values.tolist() == ["control", "case", "control", "case"]


@pytest.mark.slow
def test_a_drift_has_a_row_a_map_and_a_region():
    data = with_columns(study(slope=0), day=ORDER // 2) + np.outer(ORDER / 9, np.sin(TIME / 2))
    fit = fit_to(data, MODEL._replace(effects=["label"], drift="day"))
    table = bs.compare_effects(fit, progress=False)
    assert (table["log_bayes_factor"] > math.log(100)).all()
    change = fit.effect("day", between=(17, 0))
    assert np.abs((change["mean"] - 34 / 9 * np.sin(TIME / 2)) / change["sd"]).max() < 4
    assert "trend's end" in effect_findings(fit, table)["day"][1]
    assert effect_maps(fit)["day"][0].title == "day: the trend's end less its start"
