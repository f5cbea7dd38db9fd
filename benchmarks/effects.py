"""Whether effects are found where they are, and only there, and how well they are predicted.

python -m benchmarks.effects null wine.npz --bin 10 --scale sensor
python -m benchmarks.effects null nmr.npz --choose
python -m benchmarks.effects classes wine.npz
python -m benchmarks.effects numbers chemotools/datasets/data
python -m benchmarks.effects planted
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import bayes_stpca as bs
from bayes_stpca.cli.effects import study_effects

COMPONENTS = [1, 2, 3, 5, 8, 12, 20]
_LEAST = 1e-15  # Probabilities are clipped here, for every method.


class PLSScores(BaseEstimator):
    """The scores of PLS on the classes' indicators. With LDA on them, that is PLS-DA."""

    def __init__(self, n_components: int = 2) -> None:
        self.n_components = n_components

    def fit(self, x: np.ndarray, y: np.ndarray) -> "PLSScores":
        indicators = pd.get_dummies(y, dtype=float).to_numpy()
        self.pls_ = PLSRegression(self.n_components, scale=False, max_iter=50).fit(x, indicators)
        return self

    def transform(self, x: np.ndarray) -> np.ndarray:
        return self.pls_.transform(x)


def chosen_fit(data: xr.DataArray, effects: list[str]) -> tuple[bs.Fit, int]:
    """Laplace for `choose_model`'s pick, and the number of models that competed."""
    choice = bs.choose_model(data, effects=effects, progress=False)
    print(choice.code, flush=True)
    return bs.laplace(choice.model, data, draws=240, progress=False), choice.candidates


def null(data: xr.DataArray, options: argparse.Namespace) -> None:
    """The Bayes factor of the true labels, and of labels that whole groups have traded."""
    groups = np.unique(data["group"], return_inverse=True)[1]
    labels = data["label"].values[np.unique(groups, return_index=True)[1]]
    found = []
    effects = study_effects(data, {})[0]
    for i in range(options.replicates + 1):
        traded = np.random.default_rng(i).permutation(labels) if i else labels
        relabelled = data.assign_coords(label=("sample", traded[groups]))
        if options.choose:
            fit, candidates = chosen_fit(relabelled, effects)
        else:
            model = bs.StPCA(
                5,
                transformation="asinh",
                scale=options.scale,
                unequal_components=True,
                effects=effects,
            )
            fit = bs.laplace(model, relabelled, draws=400, progress=False)
            candidates = 1
        table = bs.compare_effects(fit, candidates=candidates, progress=False)
        found.append(table.loc["label", "log_bayes_factor"])
        print(f"{i}: {found[-1]:.1f}", flush=True)
    passed = np.sum(np.array(found[1:]) >= math.log(10))
    print(f"True labels: {found[0]:.1f} nats. {passed} of {len(found) - 1} others reach 10.")


def _peers(data: xr.DataArray, test: xr.DataArray) -> Iterator[tuple[str, np.ndarray]]:
    """Each tuned for its log loss in inner folds, over components, scaling and a transformation."""
    x, new = (array.values.reshape(len(array), -1) for array in (data, test))
    folds = [*StratifiedGroupKFold(3).split(x, data["label"], data["group"])]
    root = FunctionTransformer(lambda values: np.arcsinh(values / np.median(np.abs(x))))
    for name, reducer in {"PCA + LDA": PCA(random_state=0), "PLS-DA": PLSScores()}.items():
        pipeline = make_pipeline(root, StandardScaler(), reducer, LinearDiscriminantAnalysis())
        first, second, third, _ = pipeline.named_steps
        grid = {first: [root, "passthrough"], f"{second}__with_std": [True, False]}
        grid[f"{third}__n_components"] = COMPONENTS
        search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=folds)
        yield name, search.fit(x, data["label"].values).predict_proba(new)


def classes(data: xr.DataArray, options: argparse.Namespace) -> None:
    """Accuracy and log loss in folds of whole groups, with every choice made inside them."""
    levels = np.unique(data["label"])
    found = {}
    folds = StratifiedGroupKFold(options.folds, shuffle=True, random_state=0)
    for training, test in folds.split(data["label"], data["label"], data["group"]):
        fit = chosen_fit(data[training], study_effects(data[training], {})[0])[0]
        ours = fit.predict(data[test], "label")["probability"].values
        for name, values in [("ours", ours), *_peers(data[training], data[test])]:
            found.setdefault(name, np.empty((len(data), len(levels))))[test] = values
            print(name, f"{log_loss(data['label'][test], values, labels=levels):.2f}", flush=True)
    is_true = data["label"].values[:, None] == levels
    for name, values in found.items():
        accuracy = np.mean(levels[values.argmax(1)] == data["label"].values)
        loss = -np.log(values[is_true].clip(_LEAST)).mean()
        print(f"{name}: accuracy {accuracy:.2f}, log loss {loss:.2f}")


def numbers(folder: Path) -> None:
    """Glucose from the 21 calibration spectra of `chemotools`, each left out in turn."""
    spectra = pd.read_csv(folder / "train_spectra.csv").rename(columns=float).loc[:, 950:1550]
    glucose = pd.read_csv(folder / "train_hplc.csv")["glucose"].to_numpy()
    coords = {"wavenumber": spectra.columns.to_numpy(), "glucose": ("sample", glucose)}
    data = xr.DataArray(spectra.to_numpy(), coords, ("sample", "wavenumber"))
    rows = []
    for training, test in KFold(len(data)).split(glucose):
        found = chosen_fit(data[training], ["glucose"])[0].predict(data[test], "glucose")
        grid = {"n_components": range(1, 11)}
        inner = KFold(5, shuffle=True, random_state=0)
        pls = GridSearchCV(PLSRegression(), grid, scoring="neg_mean_squared_error", cv=inner)
        guess = pls.fit(data.values[training], glucose[training]).predict(data.values[test])
        # PLS's interval is normal, with its inner folds' error.
        reach = 1.645 * math.sqrt(-pls.best_score_)
        ours = [found[name].item() for name in ("mean", "low", "high")]
        rows.append([ours, guess[0] + reach * np.array([0, -1, 1])])
    for name, (mean, low, high) in zip(("ours", "PLS"), np.transpose(rows, (1, 2, 0)), strict=True):
        error = np.sqrt(np.mean((mean - glucose) ** 2))
        inside = (low < glucose) & (glucose < high)
        print(f"{name}: error {error:.2f} g/L, coverage {inside.mean():.2f}")


def planted(replicates: int) -> None:
    """Coverage of a planted effect's map, and calibration of predictions in unseen batches."""
    t = np.linspace(0, 10, 60)
    covered = []
    stated = []
    happened = []
    model = bs.StPCA(3, unequal_components=True, effects=["label", "batch"])
    for seed in range(replicates):
        rng = np.random.default_rng(seed)
        order = np.arange(160)
        loadings = np.exp(-((t - rng.uniform(1, 9, (3, 1))) ** 2) / 4) * [[3], [2], [1]]
        is_case = order % 2 == 0
        batch = order // 10
        shift = rng.normal(size=3)
        scores = rng.normal(size=(160, 3)) + np.outer(is_case, shift)
        scores += 0.7 * rng.normal(size=(16, 3))[batch]
        coords = {
            "label": ("sample", np.where(is_case, "case", "control")),
            "batch": ("sample", batch),
        }
        values = scores @ loadings + 0.3 * rng.normal(size=(160, 60))
        data = xr.DataArray(values, coords | {"t": t}, ("sample", "t"))
        fit = bs.nuts(model, data[:40], chains=2, draws=500, progress=False)
        found = fit.effect("label", between=("case", "control"))
        truth = shift @ loadings
        covered.append(((found["low"] < truth) & (truth < found["high"])).mean().item())
        stated.append(fit.predict(data[40:], "label")["probability"].sel(level="case").values)
        happened.append(is_case[40:])
    print(f"Coverage {np.mean(covered):.3f} ± {np.std(covered) / math.sqrt(replicates):.3f}")
    table = pd.DataFrame({"stated": np.ravel(stated), "happened": np.ravel(happened)})
    print(table.groupby(pd.cut(table["stated"], np.linspace(0, 1, 6)), observed=True).mean())


def main() -> None:
    """Run one of the measurements."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("step", choices=["null", "classes", "numbers", "planted"])
    parser.add_argument("file", type=Path, nargs="?")
    parser.add_argument("--bin", type=int)
    parser.add_argument("--scale")
    parser.add_argument("--choose", action="store_true", help="choose the model as analyse does")
    parser.add_argument("--replicates", type=int, default=30)
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--group", help="a coordinate to take as the group")
    options = parser.parse_args()
    if options.step == "planted":
        return planted(options.replicates)
    if options.step == "numbers":
        return numbers(options.file)
    data = bs.read(options.file, bin=options.bin)
    if options.group:  # Its levels then get two arbitrary labels, in turn.
        codes = np.unique(data[options.group], return_inverse=True)[1]
        data = data.assign_coords(group=("sample", codes), label=("sample", codes % 2))
    return {"null": null, "classes": classes}[options.step](data, options)


if __name__ == "__main__":
    main()
