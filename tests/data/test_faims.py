"""The simulated FAIMS scans."""

import numpy as np
import pytest
import scipy.stats

from bayes_stpca import InputError
from bayes_stpca.data.faims import simulate_faims


def test_scans_are_labelled_and_say_that_they_are_simulated():
    scans = simulate_faims(64, (512, 51))
    assert scans.sizes == {"sample": 64, "compensation_voltage": 512, "dispersion_field": 51}
    assert scans.attrs["source"].startswith("Simulated")
    assert [scans[dim].attrs["units"] for dim in scans.dims[1:]] == ["V", "%"]
    assert scans["label"].to_series().value_counts().to_dict() == {"control": 32, "case": 32}


def test_the_seed_decides():
    assert simulate_faims(seed=1).identical(simulate_faims(seed=1))
    assert not simulate_faims(seed=1).equals(simulate_faims(seed=2))


def test_the_main_plume_leaves_zero_along_a_curve():
    ridge = simulate_faims(40, (241, 21)).mean("sample").idxmax("compensation_voltage")
    start, middle, end = ridge.sel(dispersion_field=[0, 45, 90], method="nearest").values
    assert abs(start) < 0.2
    assert end < 2.5 * middle < 0


def test_the_groups_differ():
    scans = simulate_faims(60)
    marker = scans.sel(compensation_voltage=2.5, dispersion_field=80, method="nearest")
    cases, controls = (marker.values[scans["label"] == label] for label in ("case", "control"))
    assert scipy.stats.ttest_ind(cases, controls, alternative="greater").pvalue < 1e-3
    assert np.isfinite(scans).all()


@pytest.mark.parametrize("options", [{"n_samples": 0}, {"shape": 5}, {"shape": (5, 1)}])
def test_a_bad_size_is_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        simulate_faims(**options)
