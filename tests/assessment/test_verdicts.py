import pandas as pd

import bayes_stpca as bs
from bayes_stpca.assessment.verdicts import verdicts
from tests.planted import planted


def table(evidence_error=-0.4, **missed):
    """By approximation, the quantity that it misses."""
    names = ["length", "scores", "component_variance[0]", "component_variance[1]"]
    shared = {"evidence_error": evidence_error, "exact_reliable": True}
    rows = {
        key: pd.DataFrame({"adequate": [name != one for name in names], **shared}, names)
        for key, one in missed.items()
    }
    return pd.concat(rows, names=["approximation", "quantity"])


def test_a_good_fit_gets_three_yeses(exact):
    found = verdicts(exact, pd.DataFrame({"passed": [True], "advice": [""]}), table(a=None))
    assert [(answer.passed, answer.sentence[:4]) for answer in found] == [(True, "Yes.")] * 3


def test_failures_name_their_cause(exact):
    checks = pd.DataFrame({"passed": [True, False], "advice": ["", "Try more."]})
    checks = checks.assign(matters=[False, True], factor=[1.0, 605926.2])
    _, model, approximation = verdicts(exact, checks, table(a=None, b="component_variance[1]"))
    assert (model.passed, model.details) == (False, ("Try more.",))
    assert "1 of 2" in model.sentence and model.sentence.endswith("by over 10 times.")
    assert approximation.passed is False and approximation.sentence.startswith("In part.")
    assert approximation.sentence.endswith("evidence, but misses the component variances.")
    assert "0.4 nats below" in approximation.details[0]
    assert verdicts(exact, None, table(a="scores")).approximation.sentence.startswith("No.")


def test_laplace_is_judged_first_on_what_users_interpret(exact):
    nuisance = verdicts(exact, None, table(a="length")).approximation
    assert (nuisance.passed, nuisance.is_minor) == (False, True)
    assert nuisance.sentence.startswith("Yes, but") and "length" not in nuisance.sentence
    assert nuisance.details[-1] == "Among the nuisance parameters, “a” misses length."
    evidence = verdicts(exact, None, table(-30.0, a=None)).approximation
    assert evidence.passed and evidence.sentence.endswith("but misses the evidence.")


def test_an_unreliable_fit_is_no_standard(exact):
    short = bs.Fit(exact.idata.isel(draw=slice(20)), exact.model)
    sampler, _, approximation = verdicts(short, None, table(a=None))
    assert (sampler.passed, list(sampler.details)) == (False, short.problems)
    assert approximation.passed is None


def test_what_was_not_checked_does_not_pass():
    assert [answer.passed for answer in verdicts(planted(), None)] == [None] * 3
