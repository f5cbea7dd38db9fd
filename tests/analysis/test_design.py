"""The roles that a study's columns are given."""

import numpy as np
import pytest

import bayes_stpca as bs
from bayes_stpca.analysis.design import study_design
from bayes_stpca.data.folds import sample_groups
from tests.planted import ORDER, described, named

LABEL = np.where(ORDER < 18, "case", "control")
SUBJECT = named("subject", ORDER // 3)
DAY = named("day", ORDER // 6)
# The other columns; and the effects and the count of groups that should come of them.
DESIGNS = {
    "a label alone": ({}, ["label"], 36),
    "a group and a batch": (
        {"group": SUBJECT, "batch": ORDER % 3},
        ["label", "group", "batch"],
        12,
    ),
    "a subject under any name": ({"who": SUBJECT}, ["label", "group"], 12),
    "a subject's number": ({"jar": ORDER // 3}, ["label", "group"], 12),
    "subjects in days": ({"who": SUBJECT, "when": DAY}, ["label", "group", "when"], 12),
    "a subject's own column": ({"group": SUBJECT, "age": ORDER // 3}, ["label", "group"], 12),
    "a crossed column": ({"sex": ORDER % 2}, ["label"], 36),
    "a tie by chance": ({"weight": np.maximum(ORDER, 1)}, ["label"], 36),
    "a copy of the label": ({"diagnosis": LABEL}, ["label"], 36),
    "a batch that is the group": ({"group": SUBJECT, "batch": SUBJECT}, ["label", "group"], 12),
}


@pytest.mark.parametrize(("columns", "effects", "groups"), DESIGNS.values(), ids=DESIGNS)
def test_no_column_that_fixes_the_label_is_ignored(columns, effects, groups):
    design = study_design(described(label=LABEL, **columns))
    assert list(design.effects) == list(design.columns) == effects
    assert design.asked == ("label",)
    assert len(set(sample_groups(design.data))) == groups


@pytest.mark.parametrize(
    "column",
    [ORDER // 18, np.where(ORDER < 18, DAY, "none"), np.where(ORDER < 18, DAY, "")],
    ids=["one value a class", "a stage", "a stage that controls lack"],
)
def test_a_column_that_cannot_be_the_unit_needs_a_role_and_each_remedy_works(column):
    data = described(label=LABEL, tray=column)
    with pytest.raises(bs.InputError, match="tray fixes label"):
        study_design(data)
    assert study_design(data, carry=["tray"]).effects == ("label",)
    assert study_design(data.drop_vars("tray")).effects == ("label",)
    assert study_design(data.rename(tray="batch")).effects == ("label", "batch")


def test_paired_subjects_get_offsets_unless_a_term_is_between_them():
    data = described(week=named("week", ORDER % 3), diet=LABEL, group=SUBJECT)
    paired = study_design(data, effects=["week"])
    assert (paired.effects, paired.adjust) == (("week",), ("group",))
    mixed = study_design(data, effects=["diet:week"])
    assert (mixed.effects, mixed.adjust) == (("diet:week", "diet", "week", "group"), ())
    assert mixed.columns == ("diet", "week", "group")


def test_unlabelled_samples_do_not_train_and_are_named():
    design = study_design(described(label=np.where(ORDER % 18, LABEL, ""), name=ORDER))
    np.testing.assert_array_equal(design.labelled, ORDER % 18 > 0)
    assert design.columns == ("label",)
    assert "without s0 and s18" in design.notes[0]


def test_without_labels_a_column_is_suggested():
    design = study_design(described(diet=LABEL))
    assert design.effects == design.asked == ()
    assert "--effects diet" in design.notes[0]
