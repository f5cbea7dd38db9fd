import pandas as pd

import bayes_stpca as bs
from bayes_stpca.report.verdicts import verdicts


def table(**adequate):
    shared = {"evidence_error": -2.0, "exact_reliable": True}
    rows = {
        name: pd.DataFrame({"adequate": [True, flag], **shared}, ["scores", "length"])
        for name, flag in adequate.items()
    }
    return pd.concat(rows, names=["approximation", "quantity"])


def test_a_good_fit_gets_three_yeses(exact):
    found = verdicts(exact, pd.DataFrame({"passed": [True], "advice": [""]}), table(a=True))
    assert [(answer.passed, answer.sentence[:4]) for answer in found] == [(True, "Yes.")] * 3


def test_failures_name_their_cause(exact):
    checks = pd.DataFrame({"passed": [True, False], "advice": ["", "Try more."]})
    _, model, approximation = verdicts(exact, checks, table(a=True, b=False))
    assert (model.passed, model.details) == (False, ("Try more.",))
    assert "1 of 2" in model.sentence
    assert approximation.passed is False and "not by “b”" in approximation.sentence
    assert "The approximation “b” misses length." in approximation.details
    assert "2.0 nats below" in approximation.details[0]


def test_an_unreliable_fit_is_no_standard(exact):
    short = bs.Fit(exact.idata.isel(draw=slice(20)), exact.model)
    sampler, _, approximation = verdicts(short, None, table(a=True))
    assert (sampler.passed, list(sampler.details)) == (False, short.problems)
    assert approximation.passed is None


def test_what_was_not_checked_does_not_pass(approximate):
    assert [answer.passed for answer in verdicts(approximate, None)] == [None] * 3
