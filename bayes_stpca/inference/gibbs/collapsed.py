"""The likelihood with the loadings and the design's coefficients integrated out.

In a level's eigenbasis, feature f has the loading variance κ = signal·λ + nugget, and the noise
variance c = smooth·λ + noise. Let D^−½V = U diag(√s) Eᵀ, once the design's columns are projected
out. Then uⱼᵀD^−½X has the variance c + sⱼκ, and the other n − k directions have c.
"""

from typing import NamedTuple

import numpy as np

from bayes_stpca.inference.gibbs.grids import ChainData, Grids, Node

_TINY = 1e-200  # The least κ, which keeps a loading's standardised residual finite.
# The variances are (signal, nugget, noise, smooth). By variance: whether it is part of c and not
# of κ, and the power of λ that it is multiplied by.
_IS_NOISE = np.array([0, 0, 1, 1])
_POWER = np.array([1, 0, 0, 1])
_PAIR_KIND = np.add.outer(_IS_NOISE, _IS_NOISE)
_PAIR_POWER = np.add.outer(_POWER, _POWER)


class Collapsed(NamedTuple):
    """All that this likelihood needs of the data, given the scores, the scales and the nodes."""

    grids: Grids
    sizes: np.ndarray  # (k,) s.
    axes: np.ndarray  # (k, k) E.
    eigenvalues: np.ndarray  # (D,) λ.
    along: np.ndarray  # (k, D) UᵀD^−½X.
    rest: np.ndarray  # (D,) the sum of squares in the other directions.
    freedom: int  # n − k.
    coefficients: np.ndarray  # (p, D) the design's, estimated, where the noise is independent.

    def spectra(self, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(D,) κ and c, from the levels' (L, 4) variances."""
        signal, nugget, noise, smooth = self.grids.per_feature(variances.T)
        prior = signal * self.eigenvalues + nugget
        return np.maximum(prior, _TINY), smooth * self.eigenvalues + noise

    def log_likelihoods(self, variances: np.ndarray) -> np.ndarray:
        """(L,), without the noise scales' determinant and 2π."""
        prior, noise = self.spectra(variances)
        total = noise + self.sizes[:, None] * prior
        terms = (np.log(total) + self.along**2 / total).sum(0)
        terms += self.freedom * np.log(noise) + self.rest / noise
        return -0.5 * self.grids.per_level(terms)

    def with_derivatives(self, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Those, their (L, 4) gradients by the variances, and their (L, 4, 4) information.

        The information is the average of the observed and the expected (Gilmour, Thompson and
        Cullis, 1995), which is never negative and yet follows data that the model misfits.
        """
        prior, noise = self.spectra(variances)
        total = noise + self.sizes[:, None] * prior
        ratios = self.along**2 / total
        unexplained = self.rest / noise
        terms = (np.log(total) + ratios).sum(0) + self.freedom * np.log(noise) + unexplained

        powers = self.sizes ** np.array([[2.0], [1.0], [0.0]])
        sums = np.empty((3, 5, len(noise)))  # By the power of λ: slopes by κ and c, curvatures.
        sums[0, :2] = powers[1:] @ ((ratios - 1) / total)
        sums[0, 1] += (unexplained - self.freedom) / noise
        sums[0, 2:] = powers @ (ratios / total**2)
        sums[0, 4] += unexplained / noise**2
        np.multiply(sums[0], self.eigenvalues, out=sums[1])
        np.multiply(sums[1], self.eigenvalues, out=sums[2])
        by_level = self.grids.per_level(sums).transpose(2, 1, 0) / 2
        gradients = by_level[:, _IS_NOISE, _POWER]
        information = by_level[:, 2 + _PAIR_KIND, _PAIR_POWER]
        return -0.5 * self.grids.per_level(terms), gradients, information

    def shared_information(self, variances: np.ndarray, rises: np.ndarray) -> np.ndarray:
        """(L, 4), between the variances and a shape parameter that raises λ at (D,) rates.

        The variances are diagonal in the eigenbasis, so its turning shares no information.
        """
        prior, noise = self.spectra(variances)
        signal, _, _, smooth = self.grids.per_feature(variances.T)
        sizes = self.sizes[:, None]
        total = noise + sizes * prior
        weighted = self.along**2 / total**3 * (sizes * signal + smooth) * rises
        of_prior = self.sizes @ weighted
        of_noise = weighted.sum(0) + self.rest / noise**3 * smooth * rises
        terms = np.array([of_prior, of_noise])[_IS_NOISE] * self.eigenvalues ** _POWER[:, None]
        return self.grids.per_level(terms).T / 2

    def loadings(self, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (k, D) conditional means and sds of EᵀWᵀ, in the eigenbases."""
        prior, noise = self.spectra(variances)
        gain = prior / (noise + self.sizes[:, None] * prior)
        return np.sqrt(self.sizes)[:, None] * gain * self.along, np.sqrt(gain * noise)

    def where(self, is_taken: np.ndarray, other: "Collapsed") -> "Collapsed":
        """With another's statistics, at other nodes, in some of the (L,) levels."""
        if is_taken.all() or not is_taken.any():
            return other if is_taken[0] else self
        taken = self.grids.per_feature(is_taken)
        return self._replace(
            eigenvalues=np.where(taken, other.eigenvalues, self.eigenvalues),
            along=np.where(taken, other.along, self.along),
            rest=np.where(taken, other.rest, self.rest),
            coefficients=np.where(taken, other.coefficients, self.coefficients),
        )

    def with_noisier_samples(self, factor: float) -> "Collapsed":
        """After every sample's noise scale is multiplied by a factor."""
        return self._replace(
            sizes=self.sizes / factor, along=self.along / factor**0.5, rest=self.rest / factor
        )


class Directions:
    """The directions that some scores and noise scales single out among the samples."""

    def __init__(self, data: ChainData, scores: np.ndarray, weights: np.ndarray) -> None:
        """`weights` are the (N,) diagonal of D⁻¹."""
        k = scores.shape[1]
        self._data = data
        self._weights = weights
        self._regressors = np.hstack([scores, data.grids.columns])
        self._weighted = self._regressors.T * weights
        gram = self._weighted @ self._regressors
        inverse = np.linalg.inv(gram[k:, k:])
        # The data cannot tell the scores' part along the columns, so it is taken out.
        to_rest = np.vstack([np.eye(k), -inverse @ gram[k:, :k]])
        rest = self._regressors @ to_rest
        self.sizes, self.axes = np.linalg.eigh((rest.T * weights) @ rest)
        whitening = self.axes / np.sqrt(self.sizes)
        self.patterns = (rest @ whitening).T  # (k, N) (D^½U)ᵀ.
        # From the weighted regressors' products with the data, to UᵀD^−½X and B's estimate.
        self._transform = np.zeros(gram.shape)
        self._transform[:k] = (to_rest @ whitening).T
        self._transform[k:, k:] = inverse
        self._sums: dict[tuple[Node, ...], tuple[np.ndarray, np.ndarray]] = {}

    def at(self, nodes: list[Node]) -> Collapsed:
        """The statistics at one node for each level."""
        grids = self._data.grids
        k = len(self.sizes)
        products, squares = self._sums_at(nodes)
        projected = self._transform @ products
        along = projected[:k]
        coefficients = projected[k:]
        rest = squares - np.square(along).sum(0) - (products[k:] * coefficients).sum(0)
        if not grids.is_smooth:  # White noise is alike in every basis, so only these need rotating.
            along = grids.rotate(along, nodes)
        each = zip(grids.levels, nodes, strict=True)
        eigenvalues = np.concatenate([level.spectrum(node).eigenvalues for level, node in each])
        freedom = len(self._weights) - len(projected)
        return Collapsed(
            grids, self.sizes, self.axes, eigenvalues, along, rest.clip(0), freedom, coefficients
        )

    def along_scores(self, values: np.ndarray) -> np.ndarray:
        """UᵀD^−½ times (N, m) values."""
        return (self.patterns * self._weights) @ values

    def leverages(self) -> np.ndarray:
        """(N,) each sample's share in its own least-squares fit by the scores and the design."""
        k = len(self.sizes)
        of_design = (self._transform[k:] @ self._weighted) * self._regressors.T[k:]
        return self._weights * np.square(self.patterns).sum(0) + of_design.sum(0)

    def left_out(
        self, sample: int, nodes: list[Node], collapsed: Collapsed, variances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A sample's (D,) squared errors, as all the others predict it, and their own variances.

        Both are over c, and the variances leave out the sample's own noise δ. With the posterior's
        residual e and leverage H they are e² / (1 − H)²c and δH / (1 − H).
        """
        grids = self._data.grids
        row = self._row(sample, nodes) - grids.columns[sample] @ collapsed.coefficients
        if not grids.is_smooth:
            row = grids.rotate(row[None], nodes)[0]
        prior, noise = collapsed.spectra(variances)
        shrinkage = noise / (noise + self.sizes[:, None] * prior)
        pattern = self.patterns[:, sample]
        weight = self._weights[sample]
        residuals = row - pattern @ ((1 - shrinkage) * collapsed.along)
        spare = max(1 - self.leverages()[sample], 0.0) + weight * pattern**2 @ shrinkage
        return (residuals / spare) ** 2 / noise, (1 / spare - 1).clip(0) / weight

    def reweighted(self, sample: int, weights: np.ndarray, nodes: list[Node]) -> "Directions":
        """For weights that differ in one sample, without another pass over the data."""
        products, squares = self._sums_at(nodes)
        row = self._row(sample, nodes)
        change = (weights[sample] - self._weights[sample]) * row
        directions = Directions(self._data, self._regressors[:, : len(self.sizes)], weights)
        directions._sums[self._key(nodes)] = (
            products + np.outer(self._regressors[sample], change),
            squares + change * row,
        )
        return directions

    def _sums_at(self, nodes: list[Node]) -> tuple[np.ndarray, np.ndarray]:
        """The weighted (k + p, D) products of the regressors with the data, and (D,) squares."""
        key = self._key(nodes)
        if key not in self._sums:
            grids = self._data.grids
            products = np.empty((len(self._weighted), grids.sizes.sum()))
            squares = np.empty(products.shape[1])
            for i, (span, node) in enumerate(zip(grids.spans, nodes, strict=True)):
                values = self._data.whitenable(i, node)
                products[:, span] = self._weighted @ values
                squares[span] = self._weights @ np.square(values)
            self._sums[key] = products, squares
        return self._sums[key]

    def _key(self, nodes: list[Node]) -> tuple[Node, ...]:
        return tuple(nodes) if self._data.grids.is_smooth else ()

    def _row(self, sample: int, nodes: list[Node]) -> np.ndarray:
        return np.concatenate([self._data.whitenable(i, n)[sample] for i, n in enumerate(nodes)])
