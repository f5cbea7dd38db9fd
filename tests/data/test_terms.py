"""Terms, and the units at which each is tested."""

import numpy as np
import pytest

import bayes_stpca as bs
from bayes_stpca.data.design import Term, sample_times
from bayes_stpca.data.terms import Roles, effect_term
from bayes_stpca.data.units import Units, asked_among, independent_groups
from tests.planted import ORDER, described, named

LABEL = named("class", ORDER // 18)
SUBJECT = named("subject", ORDER // 3)
WEEK = named("week", ORDER % 3)
DAY = named("day", ORDER // 6)
# The columns, the other effects, and then the units' name, their count and the freedom left.
DESIGNS = {
    "independent": ({}, [], "sample", 36, 34),
    "repeats": ({"group": SUBJECT}, ["group"], "group", 12, 10),
    "repeats that the model lacks": ({"group": SUBJECT}, [], "group", 12, 10),
    "one group for all": ({"group": ["all"] * 36}, [], "sample", 36, 34),
    "subjects in batches": ({"group": SUBJECT, "batch": DAY}, ["group", "batch"], "batch", 6, 4),
    "a day with no role": ({"when": DAY}, [], "when", 6, 4),
    "a crossed batch": ({"batch": WEEK}, ["batch"], "sample", 36, 32),
    "a batch inside subjects": ({"group": SUBJECT, "batch": WEEK}, ["batch"], "group", 12, 10),
    "a subject's age": ({"group": SUBJECT, "age": ORDER // 3 % 5}, ["age"], "group", 12, 9),
    "one batch for each class": ({"batch": LABEL}, ["batch"], "batch", 2, 0),
    "paired": ({"group": named("subject", ORDER % 9)}, ["group"], "group", 9, 8),
    "one subject in both classes": ({"group": named("s", ORDER // 4)}, [], "group", 9, 7),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_a_term_is_tested_at_the_level_at_which_it_varies(design):
    columns, others, name, count, freedom = DESIGNS[design]
    units = Units.of(described(label=LABEL, **columns), Roles(("label", *others)), "label")
    assert (units.name, units.count, units.freedom) == (name, count, freedom)
    assert units.is_within == (design == "paired")
    assert units.is_confounded == (freedom == 0)


def test_a_repeated_design_tests_each_term_at_its_own_level():
    data = described(diet=LABEL, week=WEEK, group=SUBJECT)
    roles = Roles(("diet", "week", "diet:week", "group"))
    units = [Units.of(data, roles, name) for name in roles.effects]
    assert [each.is_within for each in units] == [False, True, True, False]
    assert [each.freedom for each in units[:3]] == [10, 20, 20]  # A split plot's.
    assert [each.is_nuisance for each in units] == [False, False, False, True]
    assert asked_among(data, roles.effects) == ("diet", "week", "diet:week")


def test_an_interaction_holds_nothing_of_its_parts():
    data = described(diet=LABEL, week=WEEK, age=ORDER % 2 * 10.0)
    for name, levels in (("diet:week", 6), ("diet:age", 2)):
        term = effect_term(data, name)
        assert len(term.levels) == levels
        for part in term.parts:
            np.testing.assert_allclose(term.columns(data).T @ part.columns(data), 0, atol=1e-12)
    with pytest.raises(bs.InputError, match="no coordinate 'weak'"):
        effect_term(data, "diet:weak")
    with pytest.raises(bs.InputError, match="one column twice"):
        effect_term(data, "diet:Diet")


def test_folds_keep_whole_the_days_that_fix_the_label():
    data = described(label=LABEL, group=SUBJECT, when=DAY)
    np.testing.assert_array_equal(independent_groups(data, "label"), ORDER // 6)
    crossed = data.assign_coords(when=("sample", WEEK))
    assert len(set(independent_groups(crossed, "label"))) == 12


def test_none_is_a_level_and_a_compact_date_is_a_date(tmp_path):
    rows = ["s0,none,20240131", "s1,none,20240201", "s2,high,20240202", "s3,high,20240301"]
    lines = [f"{row},{i},{i**2}" for i, row in enumerate(rows)]
    (tmp_path / "table.csv").write_text("\n".join(["id,label,date,400,410", *lines]))
    data = bs.read(tmp_path / "table.csv")
    assert Term.of(data, "label").levels.tolist() == ["high", "none"]
    np.testing.assert_array_equal(np.diff(sample_times(data, "Date")), [1, 1, 28])


def test_an_unlabelled_sample_has_the_covariance_of_a_label_drawn_at_random():
    data = described(label=np.where(ORDER < 4, "", np.where(ORDER < 12, "a", "b")))
    z = bs.StPCA(1, effects=["label"]).score_prior.effects.columns(data)[0]
    np.testing.assert_allclose((z @ z.T)[0, [0, 1, 4, 12]], [1, 0.625, 0.25, 0.75])
    assert Units.of(data, Roles(("label",)), "label").count == 32


def test_a_missing_number_is_refused_with_a_remedy():
    data = described(age=np.where(ORDER == 3, np.nan, ORDER))
    with pytest.raises(bs.InputError, match=r"drop=\{'sample': \['s3'\]\}"):
        bs.StPCA(1, effects=["age"]).prepare(data)
