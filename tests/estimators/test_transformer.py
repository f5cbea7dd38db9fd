"""The scikit-learn transformer."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayes_stpca as bs
from bayes_stpca.estimators import BayesianPCA
from tests.cases import traces


@pytest.fixture(scope="module")
def fitted():
    return BayesianPCA(2, locations=traces()["time"].values, draws=100).fit(traces().values)


def test_it_gives_what_the_fit_gives(fitted):
    fit, new = bs.laplace(bs.StPCA(2), traces(), draws=100, progress=False), traces(seed=1)
    np.testing.assert_allclose(fitted.transform(new.values), fit.transform(new), atol=1e-6)
    assert fitted.score(new.values) == pytest.approx(fit.log_predictive(new).mean().item())
    assert fitted.get_feature_names_out().tolist() == ["bayesianpca0", "bayesianpca1"]


def test_the_inverse_removes_noise(fitted):
    data, signal = traces().values, traces(noise=0).values
    denoised = fitted.inverse_transform(fitted.transform(data))
    assert np.mean((denoised - signal) ** 2) < np.mean((data - signal) ** 2) / 3
    with pytest.raises(ValueError, match="3 columns, but there are 2"):
        fitted.inverse_transform(np.ones((1, 3)))


def test_a_labelled_array_keeps_its_mask_and_its_units():
    data = traces(d=31) * 1000
    data[:, 4] = np.nan
    estimator = BayesianPCA(model=bs.StPCA(2, scale="pareto"), draws=100)
    denoised = estimator.fit(data).inverse_transform(estimator.transform(data))
    assert np.isnan(denoised).all(0).nonzero()[0].tolist() == [4]
    assert np.nanstd(denoised - 1000 * traces(d=31, noise=0).values) < 250


def test_it_pickles_and_clones(fitted):
    data = traces().values
    assert np.array_equal(
        pickle.loads(pickle.dumps(fitted)).transform(data), fitted.transform(data)
    )
    assert clone(BayesianPCA(model=bs.GsPPCA(3))).model == bs.GsPPCA(3)


def test_a_search_prefers_components_to_noise():
    search = GridSearchCV(BayesianPCA(draws=50), {"n_components": [0, 2]}, cv=2, refit=False)
    assert search.fit(traces(n=24).values).best_params_ == {"n_components": 2}


def test_in_a_pipeline():
    data = traces(n=24, strengths=(0.5, 1.2)).values
    labels = np.arange(24) % 2
    data += 4 * labels[:, None] * np.sin(np.linspace(0, 5, 30))
    pipeline = make_pipeline(BayesianPCA(2, draws=50), LogisticRegression())
    assert pipeline.fit(data[:12], labels[:12]).score(data[12:], labels[12:]) == 1


def test_an_unreliable_fit_warns():
    with pytest.warns(ConvergenceWarning, match="draws"):
        BayesianPCA(2, method="nuts", draws=20).fit(traces().values)


@pytest.mark.parametrize("options", [{"method": "vb"}, {"model": "stpca"}, {"n_components": 11}])
def test_bad_settings_are_refused(options):
    with pytest.raises(bs.InputError):
        BayesianPCA(**options).fit(traces().values)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["laplace", "nuts"])
@pytest.mark.parametrize("name", ["StPCA", "SpStPCA", "GsPPCA"])
def test_every_model_by_either_method(name, method):
    data = traces().values
    estimator = BayesianPCA(2, model=getattr(bs, name)(1), method=method).fit(data)
    denoised = estimator.inverse_transform(estimator.transform(data))
    assert np.std(denoised - traces(noise=0).values) < 0.3  # The noise's is 0.4.


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([BayesianPCA(1, draws=20)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_a_transformation_is_undone_and_y_stands_for_the_effect():
    data = traces()
    X, y = np.exp(data.values), data["label"].values
    pca = BayesianPCA(model=bs.StPCA(2, transformation="log", effects=["kind"]), draws=50).fit(X, y)
    assert list(pca.fit_.idata["posterior"]["kind"].values) == list(y)
    restored = pca.inverse_transform(pca.transform(X))
    assert np.log(restored / X).std() < 0.4  # The noise's sd.


def test_integer_classes_are_classes():
    X = traces().values
    codes = np.arange(len(X)) % 3
    pca = BayesianPCA(model=bs.StPCA(2, effects=["kind"]), draws=50)
    as_text = pca.fit(X, np.array(list("abc"))[codes]).transform(X)
    np.testing.assert_allclose(pca.fit(X, codes).transform(X), as_text)


def test_a_constant_feature_comes_back():
    X = np.insert(traces().values, 4, 7.0, axis=1)
    pca = BayesianPCA(2, draws=100).fit(X)
    assert not pca.components_[:, 4].any() and pca.mean_[4] == 7
    assert (pca.inverse_transform(pca.transform(X))[:, 4] == 7).all()
