"""What a study's plan does when its sampler fails."""

from dataclasses import replace

import numpy as np
import pytest

import bayes_stpca as bs
from bayes_stpca.analysis.analyse import conclude
from bayes_stpca.analysis.plan import plan_study
from bayes_stpca.assessment.methods_paragraph import methods_paragraph
from bayes_stpca.data.censoring import censor
from bayes_stpca.inference.sampling.sampler import Settings
from tests.cases import rival_sensors, traces


@pytest.mark.slow
def test_an_unreliable_fit_by_gibbs_is_repeated_by_nuts_unless_gibbs_was_asked_for():
    too_short = Settings(chains=2, warmup=100, draws=60)
    options = {"model": bs.StPCA(2), "components": None, "carry": (), "progress": False}
    asked = plan_study(traces(), {}, method="gibbs", settings=too_short, **options)
    fit = asked.fit(progress=False)
    assert (fit.method, fit.reliable) == ("gibbs", False)
    free = plan_study(traces(), {}, method="auto", settings=too_short, **options)
    assert replace(free, method="gibbs").fit(progress=False).method == "nuts"


@pytest.mark.slow
@pytest.mark.parametrize("is_censored", [False, True])
def test_components_are_lowered_until_the_chains_share_one_mode(is_censored, tmp_path):
    data = rival_sensors(2)  # So symmetric that the search stops between the two modes.
    if is_censored:
        data = censor(data, tuple(np.quantile(data, [0.005, 0.995])))
    held = {"by": "sensor", "kernel": bs.kernels.Independent(), "scale": None}
    options = {"model": None, "method": "gibbs", "carry": (), "progress": False}
    assert plan_study(data, held, components=None, settings=Settings(), **options).smaller_ks
    plan = plan_study(data, held, components=2, settings=Settings(), **options)
    assert not plan.smaller_ks

    plan = replace(plan, smaller_ks=(1,))
    plan.fit(progress=False).save(tmp_path / "fit.nc")
    fit = bs.load(tmp_path / "fit.nc")
    assert fit.reliable, fit.problems
    assert fit.model.n_components == 1
    assert plan.behind(fit).posterior.model == fit.model  # So the command can finish from it.
    analysis = conclude(plan, fit, progress=False)
    assert analysis.choice.model.n_components == 1
    assert any("favoured 2 components" in note for note in analysis.design_notes)
    assert "lowered the number of components from 2" in methods_paragraph(analysis)
