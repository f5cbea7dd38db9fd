"""`compare_effects`: its Bayes factors, its caveats on the design, and its test of residuals."""

import math

import numpy as np
import pytest
import scipy.special
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import bayes_stpca as bs
from bayes_stpca.analysis.effects.confounding import caveats
from bayes_stpca.analysis.effects.factors import bridged, reweighted
from bayes_stpca.analysis.effects.marginal import ScoreMarginal
from bayes_stpca.analysis.effects.remainder import permutations
from tests.planted import MODEL, TIME, fit_to, planted, study

ORDER = np.arange(36)


def with_columns(data, **columns):
    return data.assign_coords({name: ("sample", values) for name, values in columns.items()})


def test_a_planted_effect_is_found_and_the_choice_is_paid_for():
    table = bs.compare_effects(planted(), progress=False)
    assert list(table.index) == ["label", "age"]
    assert table["reliable"].all()
    assert (table["log_bayes_factor"] > math.log(100)).all()
    assert ((table["low"] < table["share"]) & (table["share"] < table["high"])).all()
    assert (table["held"] > 0.95).all() and (table["residual_p"] > 0.05).all()
    paid = bs.compare_effects(planted(), candidates=14, progress=False)
    lost = table["log_bayes_factor"] - paid["log_bayes_factor"]
    np.testing.assert_allclose(lost, [math.log(14), 0], atol=1e-6)
    assert "divided by 14" in paid.loc["label", "note"]


def test_no_effect_is_found_where_there_is_none():
    data = with_columns(study(), label=ORDER % 2, age=np.random.default_rng(5).normal(size=36))
    assert (bs.compare_effects(fit_to(data), progress=False)["log_bayes_factor"] < 1).all()


def test_a_difference_outside_the_components_is_reported():
    data = study(size=0)
    data = data + 3 * np.outer(np.random.default_rng(2).normal(size=36), np.cos(TIME))
    data = data + 0.15 * np.outer(data["label"] == "ill", np.resize([1, -1], 30))
    row = bs.compare_effects(fit_to(data), progress=False).loc["label"]
    assert row["residual_p"] <= 0.01
    assert "try more components" in row["note"]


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
def test_the_bayes_factor_is_the_ratio_of_two_evidences(size, unequal):
    data, model = study(size=size), MODEL._replace(unequal_components=unequal)
    fits = [bs.nuts(model._replace(effects=e), data, progress=False) for e in (["label"], [])]
    whole, reduced = (bs.evidence(fit, progress=False) for fit in fits)
    row = bs.compare_effects(fits[0], progress=False).loc["label"]
    error = math.hypot(whole.error, reduced.error, row["error"])
    assert row["reliable"] and error < 0.3
    assert row["log_bayes_factor"] == pytest.approx(
        whole.log_evidence - reduced.log_evidence, abs=3 * error
    )


LABEL = ORDER % 3 == 0
DESIGNS = {
    "crossed": ({"batch": ORDER // 9}, ["batch"], None, False),
    "the same": ({"batch": LABEL}, ["batch"], "fully confounded with batch", True),
    "nested": ({"batch": ORDER % 6}, ["batch"], "fully confounded with batch", True),
    "nearly": ({"batch": LABEL | (ORDER == 1)}, ["batch"], "largely confounded with batch", False),
    "unmodelled": ({"batch": LABEL}, [], "fully confounded with batch", True),
    "subjects": ({"group": ORDER % 12}, ["group"], None, False),
    "replicates": ({"group": ORDER % 12}, [], "leaves out the data's group", True),
    "blanks": ({"group": np.where(ORDER, ORDER % 12, np.nan)}, [], "leaves out the data's", True),
    "no replicates": ({"group": ORDER}, [], None, False),
}


@pytest.mark.parametrize(("columns", "others", "words", "fatal"), DESIGNS.values(), ids=DESIGNS)
def test_what_the_design_cannot_tell_apart_is_named(columns, others, words, fatal):
    data = with_columns(study(), **columns)
    model, observations = bs.StPCA(1, effects=["label", *others]).prepare(data)
    found = caveats(model.score_prior.effects, observations)["label"]
    assert [(words in c.sentence, c.is_fatal) for c in found] == [(True, fatal)] * bool(words)


def test_a_group_that_is_left_out_spoils_the_verdict():
    table = bs.compare_effects(fit_to(with_columns(study(), group=ORDER % 12)), progress=False)
    assert not table.loc["label", "reliable"]
    assert "add group to the effects" in table.loc["label", "note"]


@given(st.integers(0, 1000))
def test_permutations_move_whole_groups_within_their_batch(seed):
    rng = np.random.default_rng(seed)
    group = rng.permutation(np.repeat(np.arange(12), rng.integers(1, 4, 12)))
    values, others = group % 2, {"group": group, "batch": group // 4}
    found = np.array(permutations(values, others, rng))
    by_group = found[:, np.unique(group, return_index=True)[1]]
    assert (found == by_group[:, group]).all() and (found != values).any()
    assert (by_group.reshape(-1, 3, 4).sum(-1) == 2).all()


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
