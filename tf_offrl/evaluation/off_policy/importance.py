"""Importance sampling and its doubly robust forms (arXiv 1604.00923), on plain arrays."""

import numpy as np
from scipy import stats

from tf_offrl.data import arrays


class ImportanceWeights:
    """Episodes laid end to end, with the logarithm of pi(a|s) / b(a|s) for each step.

    `first_values` is V(s_0) for each episode, and `errors` is r + discount m V(s') - Q(s, a).
    """

    def __init__(
        self,
        lengths: np.ndarray,
        log_ratios: np.ndarray,
        rewards: np.ndarray,
        first_values: np.ndarray,
        errors: np.ndarray,
        discount: float,
    ) -> None:
        self.lengths, self.first_values = lengths, first_values
        steps = arrays.spans(np.zeros_like(lengths), lengths)
        places = np.repeat(np.arange(len(lengths)), lengths), steps
        # After an episode's end its weight stays as it was, with nothing left to weigh.
        ratios, self._rewards, self._errors = np.zeros((3, len(lengths), lengths.max()))
        ratios[places] = log_ratios
        self._rewards[places] = rewards * discount**steps
        self._errors[places] = errors * discount**steps
        logs = ratios.cumsum(axis=1)
        largest = np.nan_to_num(logs.max(axis=0), neginf=0)
        self._relative, self._size = np.exp(logs - largest), np.exp(np.minimum(largest, 300))
        self.ratios = np.exp(np.minimum(log_ratios, 30))
        self._discounts = discount**steps
        self.returns = self._rewards.sum(axis=1)
        # To first order, the gain is the covariance of these with the returns.
        self.excess_ratios = np.expm1(np.minimum(ratios, 300)).sum(axis=1)

    @property
    def weights(self) -> np.ndarray:
        """W_t = rho_0 ... rho_t, as [episodes, steps]."""
        return self._relative * self._size

    def estimates(self) -> dict[str, float]:
        """The self-normalised ones are NaN if every weight is 0."""
        weights, normalized = self.weights, self._normalized(np.nan)
        terms = {
            "is": weights[:, -1] * self.returns,
            "wis": normalized[:, -1] * self.returns,
            "pdis": (weights * self._rewards).sum(axis=1),
            "wpdis": (normalized * self._rewards).sum(axis=1),
            "dr": self.first_values + (weights * self._errors).sum(axis=1),
            "wdr": self.terms(),
        }
        return {name: float(each.mean()) for name, each in terms.items()}

    def terms(self) -> np.ndarray:
        """Each episode's part in WDR, which is their mean."""
        normalized = self._normalized(0)
        corrections = normalized * self._errors
        # A heavy weight also raises the mean that all the weights are divided by.
        return self.first_values + (corrections - (normalized - 1) * corrections.mean(0)).sum(1)

    def one_ratio_terms(self, first_values: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """V(s_0) + sum_t discount^t rho_t delta_t for each episode, by the given critics.

        With the step's own ratio in place of the product, it removes a critic's error except where
        the policy shifts the states, and its variance does not grow with the episode's length.
        """
        starts = self.lengths.cumsum() - self.lengths
        return first_values + np.add.reduceat(self._discounts * self.ratios * errors, starts, -1)

    def bootstrapped(self, counts: np.ndarray) -> np.ndarray:
        """WDR for each row of [resamples, episodes], with the weights normalised anew."""
        sums = counts @ (self._relative * self._errors), counts @ self._relative
        return counts @ self.first_values / counts.sum(axis=1) + _ratio(*sums, 0).sum(axis=1)

    def pooled_error(self, other: "ImportanceWeights | None" = None) -> float:
        """The standard error of the gain over the log, or over `other`, if all steps were as noisy.

        The bootstrap cannot show the noise of a rare reward that the heavy episodes happen to lack.
        """
        change = self._normalized(0) - (1 if other is None else other._normalized(0))
        is_live = np.arange(change.shape[1]) < self.lengths[:, None]
        noise = (self._errors**2).sum(axis=0) / is_live.sum(axis=0)
        return float(np.sqrt((is_live * change**2).sum(axis=0) @ noise) / len(self.lengths))

    def _normalized(self, if_none: float) -> np.ndarray:
        return _ratio(self._relative, self._relative.mean(axis=0), if_none)


def _ratio(above: np.ndarray, below: np.ndarray, if_none: float) -> np.ndarray:
    return np.where(below > 0, above / np.where(below > 0, below, 1), if_none)


def lower_bounds(terms: np.ndarray, most: float, delta: float = 0.05) -> dict[str, float]:
    """On the mean of independent terms in [0, most]. Student's is only approximate."""
    n, mean, variance = len(terms), terms.mean(), terms.var(ddof=1)
    twice = np.log(2 / delta)
    widths = {
        "hoeffding": most * np.sqrt(np.log(1 / delta) / (2 * n)),
        "bernstein": np.sqrt(2 * variance * twice / n) + 7 * most * twice / (3 * (n - 1)),
        "student": stats.t.ppf(1 - delta, n - 1) * np.sqrt(variance / n),
    }
    return {name: float(mean - width) for name, width in widths.items()}


def bootstrap_counts(n_episodes: int, n_resamples: int, rng: np.random.Generator) -> np.ndarray:
    """[resamples, episodes]: how often each is drawn."""
    drawn = (rng.integers(n_episodes, size=n_episodes) for _ in range(n_resamples))
    return np.array([np.bincount(each, minlength=n_episodes) for each in drawn], np.float32)
