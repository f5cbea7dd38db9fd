"""Models that hold a user's own code are equal only if that code is."""

import jax.numpy as jnp
import numpyro.distributions as dist
import pytest

import bayes_stpca as bs
from bayes_stpca.models.specification import decode, encode
from bayes_stpca.studies.fingerprint import fingerprint


def power(exponent):
    return lambda a, b, length: jnp.exp(-((jnp.abs(a - b) / length) ** exponent))


def with_kernel(function):
    return bs.StPCA(1, bs.kernels.Custom(function))


def with_mixture(rate):
    parts = [dist.LogNormal(), dist.Gamma(2.0, rate)]
    return bs.StPCA(1, noise_variance=dist.MixtureGeneral(dist.Categorical(jnp.ones(2) / 2), parts))


@pytest.mark.parametrize(
    ("build", "first", "second"),
    [
        (with_kernel, lambda a, b: jnp.cos(a - b), lambda a, b: jnp.sinc(a - b)),
        (with_kernel, power(1), power(2)),
        (with_mixture, 1.0, 2.0),
    ],
)
def test_code_of_one_name_is_told_apart(build, first, second):
    assert build(first) == build(first) != build(second)
    assert fingerprint(build(first)) == fingerprint(build(first)) != fingerprint(build(second))


def test_equal_kernels_hash_equally():
    lengths = {"x": 1.0, "y": dist.LogNormal(0.0, 1.0)}
    first, second = (
        bs.kernels.Matern(length=dict(order(lengths.items()))) for order in (list, reversed)
    )
    assert first == second
    assert len({first, second, bs.kernels.Matern(length={"x": 2.0})}) == 2


def test_a_description_holds_the_switches_that_repr_leaves_out():
    model = bs.GsPPCA(2, robust=True)
    assert repr(model) == "GsPPCA(n_components=2, center=True, robust=True)"
    assert encode(model)["arguments"]["unequal_components"] is False
    assert decode(model.brief()) == model


def test_a_class_that_is_not_imported_is_named():
    with pytest.raises(bs.InputError, match="the class Elsewhere, which is not imported"):
        decode({"class": "Elsewhere", "arguments": {}})
