"""Computes and formats the ranking metrics that the quality benchmarks print."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trailrank.backend.evaluation.judgments import Grades
from trailrank.backend.evaluation.metrics import METRIC_NAMES, Run, compute_metrics
from trailrank.backend.evaluation.significance import Estimate

type MetricValues = NDArray[np.float64]
"""One metric's value for each search."""


def compute_metric(metric_name: str, judgments: Sequence[Grades], run: Run) -> MetricValues:
    return compute_metrics(judgments, run)[:, METRIC_NAMES.index(metric_name)]


def format_estimate(estimate: Estimate, format_spec: str) -> str:
    """Return the mean and its 95% confidence interval, with each number formatted by `format_spec`."""
    if estimate.mean is None:
        return "undefined"
    if estimate.interval is None:
        return f"{estimate.mean:{format_spec}} [too few visitors for an interval]"
    lower, upper = estimate.interval
    return f"{estimate.mean:{format_spec}} [{lower:{format_spec}}, {upper:{format_spec}}]"
