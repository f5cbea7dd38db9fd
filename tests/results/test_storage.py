import json
from pathlib import Path

import h5py
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

import bayes_stpca as bs
from bayes_stpca import kernels
from bayes_stpca.models.specification import decode, encode
from bayes_stpca.results.storage import saved_bytes
from tests.cases import traces

SAVED = Path(__file__).parent / "saved"
FIXED = kernels.Matern(signal_variance=2.0, length=1.0, nugget=0.1)
SHORT = {"draws": 40, "progress": False}


def reloaded(fit, folder, **options):
    fit.save(folder / "fit.nc")
    return bs.load(folder / "fit.nc", **options)


@pytest.mark.parametrize(
    ("method", "model", "options"),
    [
        (bs.nuts, bs.StPCA(2), {}),
        (bs.nuts, bs.StPCA(0), {}),
        (bs.nuts, bs.GsPPCA(2), {}),
        pytest.param(bs.nuts, bs.SpStPCA(2, FIXED, l1_scale=1.0), {}, marks=pytest.mark.slow),
        (bs.laplace, bs.StPCA(2, scale="pareto"), {}),
        (bs.laplace, bs.StPCA(2, noise_variance="jeffreys"), {"variant": "block"}),
        (bs.laplace, bs.GsPPCA(2), {}),
        (bs.laplace, bs.SpStPCA(2), {}),
    ],
)
def test_a_loaded_fit_does_all_that_a_fresh_one_does(method, model, options, tmp_path):
    fresh, new = method(model, traces(), **SHORT, **options), traces(seed=1)
    loaded = reloaded(fresh, tmp_path)
    assert loaded.idata.identical(fresh.idata)
    assert (loaded.model, loaded.kernel, str(loaded)) == (fresh.model, fresh.kernel, str(fresh))
    for name in ("transform", "denoise", "log_predictive"):
        xr.testing.assert_allclose(
            getattr(loaded, name)(new, draws=True), getattr(fresh, name)(new, draws=True)
        )
    first, second = (bs.evidence(fit, method="bridge", progress=False) for fit in (fresh, loaded))
    assert first.log_evidence == pytest.approx(second.log_evidence, abs=1e-6)


def decaying(t1, t2, rate):
    return jnp.exp(-rate * jnp.abs(t1 - t2).sum())


def test_a_custom_kernel_is_asked_for_only_where_it_is_needed(tmp_path):
    fit = bs.nuts(
        bs.StPCA(2, kernels.Custom(decaying, rate=dist.LogNormal(-1, 1))), traces(), **SHORT
    )
    loaded = reloaded(fit, tmp_path)
    xr.testing.assert_allclose(loaded.transform(traces()), fit.transform(traces()))
    with pytest.raises(bs.InputError, match=r"custom=.*decaying"):
        bs.evidence(loaded, progress=False)
    given_it = reloaded(fit, tmp_path, custom={"decaying": decaying})
    assert np.isfinite(bs.evidence(given_it, method="bridge", progress=False).log_evidence)


def test_damaged_and_newer_files_are_named(exact, tmp_path):
    path = tmp_path / "fit.nc"
    exact.save(path)
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(bs.InputError, match=r"fit\.nc is truncated"):
        bs.load(path)
    newer = exact.idata.copy()
    newer.attrs["format_version"] = 99
    newer.to_netcdf(path, engine="h5netcdf")
    with pytest.raises(bs.InputError, match=r"fit\.nc has format version 99"):
        bs.load(path)
    traces().to_netcdf(path, engine="h5netcdf")
    with pytest.raises(bs.InputError, match="not a fit"):
        bs.load(path)


def test_a_failed_save_keeps_the_old_file(exact, tmp_path):
    path = tmp_path / "fit.nc"
    path.write_text("precious")
    broken = bs.Fit(exact.idata.copy(), exact.model)
    broken.idata.attrs["note"] = {"netCDF": "cannot hold this"}
    with pytest.raises(TypeError):
        broken.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize("name", ["stpca", "spstpca", "gsppca"])
def test_fits_in_format_1_still_open(name):
    """These files are never regenerated: they stand for what users have saved."""
    fit = bs.load(SAVED / f"{name}-format-1.nc")
    expected = json.loads((SAVED / "format-1.json").read_text())[name]
    sample = fit.idata["observed_data"]["X"][0]
    assert type(fit.model).__name__.lower() == name
    np.testing.assert_allclose(fit.transform(sample)[0], expected["scores"])
    assert fit.log_predictive(sample).item() == pytest.approx(expected["log_predictive"])
    found = bs.evidence(fit, method="bridge", progress=False)
    assert found.log_evidence == pytest.approx(expected["log_evidence"], abs=4 * found.error)


positive = st.floats(1e-6, 1e6)
priors = st.one_of(
    st.none(),
    positive,
    st.builds(dist.LogNormal, st.floats(-20, 20), positive),
    st.builds(dist.Gamma, positive, positive),
    st.builds(dist.HalfCauchy, positive),
    st.builds(dist.TruncatedNormal, positive, positive, low=st.just(0.0)),
)


@given(priors, priors, st.one_of(priors, st.fixed_dictionaries({"time": positive})))
def test_a_model_survives_json(noise, nugget, length):
    model = bs.StPCA(
        3, kernels.RationalQuadratic(nugget=nugget, length=length), noise_variance=noise
    )
    text = json.dumps(encode(model), allow_nan=False)
    assert "unsaved" not in text
    assert decode(json.loads(text)) == model


@settings(max_examples=5, phases=[Phase.generate])  # Shrinking would take minutes of fits.
@given(
    st.lists(
        st.text(st.characters(codec="utf-8", exclude_categories=["Cc"])), min_size=12, max_size=12
    )
)
def test_any_labels_survive_the_file(tmp_path_factory, labels):
    data = traces().assign_coords(label=("sample", labels)).assign_attrs(operator=None, ok=True)
    fit = bs.laplace(bs.GsPPCA(2), data, draws=4, progress=False)
    loaded = reloaded(fit, tmp_path_factory.mktemp("labels"))
    # The fit has merged the spellings of each level, and the file must change nothing more.
    assert list(loaded.mode["label"].values) == list(fit.mode["label"].values)


def noise_fit(data):
    return bs.laplace(bs.StPCA(0), data, draws=4, progress=False)


@pytest.mark.parametrize(
    "attrs",
    [
        {"units": "minutes since 2024-03-01"},
        {"units": "days since 2024-03-01", "calendar": "proleptic_gregorian"},
        {"units": "hours since feeding"},
        {"scale_factor": 10.0, "add_offset": 1.0},
        {"missing_value": 0.0, "_FillValue": 10.0},
        {"coordinates": "label", "dtype": "bool", "NAME": "clock", "": 1},
    ],
)
def test_attributes_change_no_value_in_the_file(attrs, tmp_path):
    data = traces().assign_attrs(attrs)
    data["time"].attrs = attrs
    data.coords["age"] = ("sample", np.arange(12.0), attrs)
    data.coords["taken"] = (
        "sample",
        np.datetime64("2024-03-01T10:00", "ns") + np.arange(12) * np.timedelta64(60, "ns"),
    )
    fit = noise_fit(data)
    xr.testing.assert_identical(reloaded(fit, tmp_path).idata, fit.idata)


@pytest.mark.parametrize("name", ["wave length", "wave\tlength", ".", "", "noise_variance"])
def test_any_name_survives_the_file(name, tmp_path):
    values, wavelengths = traces().values, 400 + np.arange(30.0) ** 2
    for dim, labels in (("feature", wavelengths), ("sample", [*"abcdefghijkl"])):
        data = xr.DataArray(values, {name: (dim, labels)}, ("sample", "feature"))
        fit = bs.laplace(bs.StPCA(1, kernels.Independent()), data, draws=4, progress=False)
        loaded = reloaded(fit, tmp_path)
        xr.testing.assert_identical(loaded.idata, fit.idata)
        assert str(loaded) == str(fit)


def test_names_that_become_alike_stay_apart():
    labels = {"length": ("sample", np.arange(12.0)), "length_": ("sample", np.ones(12))}
    coords = noise_fit(traces().assign_coords(labels)).idata["observed_data"]["X"].coords
    assert [coords[name].values.sum() for name in ("length_", "length__")] == [66, 12]


@pytest.mark.parametrize("name", ["model", "settings", "problems", "versions", "preparation"])
@pytest.mark.parametrize("text", ["[" * 10**5, "7"], ids=["nested", "number"])
def test_damaged_descriptions_are_named(name, text, tmp_path):
    tree = noise_fit(traces()).idata
    (tree["observed_data"]["X"] if name == "preparation" else tree).attrs[name] = text
    tree.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    with pytest.raises(bs.InputError, match=f"damaged description of its {name}"):
        bs.load(tmp_path / "fit.nc")


def test_a_mixture_prior_fits_and_is_saved(tmp_path):
    weights, medians = np.array([0.3, 0.7]), np.array([0.5, 3.0])
    mixture = dist.MixtureSameFamily(
        dist.Categorical(weights), dist.LogNormal(np.log(medians), 0.5)
    )
    fits = [
        bs.nuts(bs.StPCA(0, noise_variance=prior), traces(), **SHORT)
        for prior in (mixture, *(dist.LogNormal(np.log(median), 0.5) for median in medians))
    ]
    loaded = reloaded(fits[0], tmp_path)
    assert loaded.model == fits[0].model
    mixed, *parts = (bs.evidence(fit, progress=False).log_evidence for fit in (loaded, *fits[1:]))
    assert mixed == pytest.approx(np.logaddexp(*(np.log(weights) + parts)), abs=1e-4)


def zero_first_values(file):
    file["observed_data/X"][:4] = 0.0


def nudge_a_draw(file):
    draws = file["posterior/noise_variance"]
    draws[0, 0] = np.nextafter(draws[0, 0], 1)


def move_a_location(file):
    file["observed_data/time"][3] = 1.0


def relabel_a_sample(file):
    file["observed_data/label"][0] = "b"


def change_the_model(file):
    file.attrs["model"] = file.attrs["model"].replace('"center": true', '"center": false')


def change_the_units(file):
    file["observed_data/time"].attrs["units"] = "h"


def lose_the_statistics(file):
    del file["sample_stats"]


def empty_the_checksums(file):
    file.attrs["checksums"] = "{}"


@pytest.fixture(scope="module")
def content(exact, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    exact.save(path)
    return path.read_bytes()


@pytest.mark.parametrize(
    ("damage", "part"),
    [
        (zero_first_values, "observed_data"),
        (nudge_a_draw, "posterior"),
        (move_a_location, "observed_data"),
        (relabel_a_sample, "observed_data"),
        (change_the_model, "its description"),
        (change_the_units, "observed_data"),
        (lose_the_statistics, "sample_stats"),
        (empty_the_checksums, "its description"),
    ],
)
def test_a_damaged_fit_is_refused(content, damage, part, tmp_path):
    path = tmp_path / "fit.nc"
    path.write_bytes(content[: content.rindex(b"\nSHA-256")])  # As a tool that rewrites it would.
    with h5py.File(path, "r+") as file:
        damage(file)
    with pytest.raises(bs.InputError, match=f"is damaged.*checksum fails for {part}"):
        bs.load(path)


@given(st.data())
def test_any_zeroed_kibibyte_is_refused(content, tmp_path_factory, data):
    """HDF5 itself would accept some of these, and loop for ever on others."""
    start = data.draw(st.integers(0, 20_000) | st.integers(0, len(content) - 2048))
    damaged = content[:start] + bytes(1024) + content[start + 1024 :]
    assume(damaged != content)
    path = tmp_path_factory.getbasetemp() / "zeroed.nc"
    path.write_bytes(damaged)
    with pytest.raises(bs.InputError, match="checksum fails for the whole file"):
        bs.load(path)


def test_xarray_opens_the_file_and_may_write_it_again(exact, content, tmp_path):
    (tmp_path / "fit.nc").write_bytes(content)
    tree = xr.load_datatree(tmp_path / "fit.nc", engine="h5netcdf")
    tree.to_netcdf(tmp_path / "copy.nc", engine="h5netcdf")
    xr.testing.assert_identical(bs.load(tmp_path / "copy.nc").idata, exact.idata)


def test_censored_cells_are_saved(exact, tmp_path):
    fit = bs.Fit(exact.idata.copy(), exact.model)
    sides = np.zeros((12, 30), dtype=np.int8)
    sides[3, 4:6] = -1, 1
    data = fit.idata["observed_data"].to_dataset()
    fit.idata["observed_data"] = data.assign_coords(censored=(data["X"].dims, sides))
    loaded = reloaded(fit, tmp_path)
    censored = loaded.idata["observed_data"]["X"].coords["censored"]
    np.testing.assert_array_equal(censored, sides, strict=True)


def test_the_size_of_the_file_is_known_beforehand(exact, content):
    estimate = saved_bytes(exact.model, exact.observations, 4000)
    assert len(content) <= estimate <= 2 * len(content)


@pytest.mark.parametrize("name", ["stpca", "spstpca", "gsppca"])
def test_the_size_is_bounded_for_each_model(name, tmp_path):
    fit = bs.load(SAVED / f"{name}-format-1.nc")
    del fit.idata["conditional_log_likelihood"]
    fit.save(tmp_path / "fit.nc")
    size = (tmp_path / "fit.nc").stat().st_size
    estimate = saved_bytes(fit.model, fit.observations, len(fit.flat_draws()))
    assert size <= estimate <= 2 * size
