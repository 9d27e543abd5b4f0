"""Estimates means with 95% confidence intervals, by a cluster bootstrap over visitors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

RESAMPLE_COUNT = 2000
MIN_VISITORS_FOR_INTERVAL = 10
"""With fewer visitors the bootstrap's interval is too narrow, so none is reported."""
INTERVAL_PERCENTILES = (2.5, 97.5)


class Estimate(BaseModel):
    mean: float | None
    """`None` if the metric is undefined for every search."""
    interval: tuple[float, float] | None
    """The 95% confidence interval of the mean. `None` if there are too few visitors."""


class VisitorBootstrap:
    """Resamples visitors instead of searches, because the searches of one visitor are correlated.

    `visitor_ids` holds the visitor of each search. The seed is fixed, and all estimates use the same resamples.
    """

    def __init__(self, visitor_ids: Sequence[str]) -> None:
        distinct_ids, self._visitor_indices = np.unique(visitor_ids, return_inverse=True)
        self.visitor_count = len(distinct_ids)
        rng = np.random.default_rng(0)
        # Each row holds the number of times that one resample contains each visitor.
        self._resample_weights = np.empty((RESAMPLE_COUNT, self.visitor_count), dtype=np.float32)
        for resample_index in range(RESAMPLE_COUNT):
            sampled_visitors = rng.integers(self.visitor_count, size=self.visitor_count)
            self._resample_weights[resample_index] = np.bincount(sampled_visitors, minlength=self.visitor_count)

    def estimate_mean(self, values: NDArray[np.float64]) -> Estimate:
        """Return the mean and interval of `values`, which has one item for each search. NaN items are skipped."""
        is_defined = ~np.isnan(values)
        defined_values = values[is_defined]
        visitor_indices = self._visitor_indices[is_defined]
        mean = float(defined_values.mean()) if defined_values.size else None
        if len(np.unique(visitor_indices)) < MIN_VISITORS_FOR_INTERVAL:
            return Estimate(mean=mean, interval=None)

        visitor_sums = np.bincount(visitor_indices, weights=defined_values, minlength=self.visitor_count)
        visitor_search_counts = np.bincount(visitor_indices, minlength=self.visitor_count)
        visitor_totals = np.array([visitor_sums, visitor_search_counts], dtype=np.float32)
        resample_sums, resample_sizes = visitor_totals @ self._resample_weights.T
        is_nonempty = resample_sizes > 0
        resample_means = resample_sums[is_nonempty] / resample_sizes[is_nonempty]
        lower, upper = np.percentile(resample_means, INTERVAL_PERCENTILES)
        return Estimate(mean=mean, interval=(lower, upper))
