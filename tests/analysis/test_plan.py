"""What a study's plan does when its sampler fails."""

from dataclasses import replace

import pytest

import bayes_stpca as bs
from bayes_stpca.analysis.plan import plan_study
from bayes_stpca.inference.sampling.sampler import Settings
from tests.cases import traces


@pytest.mark.slow
def test_an_unreliable_fit_by_gibbs_is_repeated_by_nuts_unless_gibbs_was_asked_for():
    too_short = Settings(chains=2, warmup=100, draws=60)
    options = {"model": bs.StPCA(2), "components": None, "carry": (), "progress": False}
    asked = plan_study(traces(), {}, method="gibbs", settings=too_short, **options)
    fit = asked.fit(progress=False)
    assert (fit.method, fit.reliable) == ("gibbs", False)
    free = plan_study(traces(), {}, method="auto", settings=too_short, **options)
    assert replace(free, method="gibbs").fit(progress=False).method == "nuts"
