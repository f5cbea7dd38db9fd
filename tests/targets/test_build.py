"""A user's own model says how it is fitted by registering with `targets_of`."""

from dataclasses import dataclass

import pytest

import bayes_stpca as bs
from bayes_stpca.models.gsppca.model import SpikeAndSlab
from bayes_stpca.targets.build import targets_of
from bayes_stpca.targets.gsppca.target import mixture_targets
from tests.cases import traces


def test_a_new_model_is_refused_until_it_is_registered():
    @dataclass(frozen=True, eq=False, repr=False)
    class HalfSparse(bs.Model):
        loading_variance: float = 1.0
        inclusion_rate: float = 0.5

        @property
        def loading_prior(self):
            return SpikeAndSlab(self.n_components, self.loading_variance, self.inclusion_rate)

    with pytest.raises(bs.InputError, match=r"targets_of\.register\(HalfSparse\)"):
        bs.laplace(HalfSparse(2), traces(), progress=False)

    @targets_of.register(HalfSparse)
    def _(model, observations, progress):
        return mixture_targets(model, observations)

    models = HalfSparse(2), bs.GsPPCA(2, loading_variance=1.0, inclusion_rate=0.5)
    ours, theirs = (bs.laplace(model, traces(), draws=20, progress=False) for model in models)
    assert ours.summary().equals(theirs.summary())
