"""Tests of the bootstrap confidence intervals."""

import math

import numpy as np
import pytest

from trailrank.backend.evaluation.significance import Estimate, VisitorBootstrap


def test_bootstrap_interval_depends_on_visitor_count_not_search_count():
    visitor_count = 400
    searches_per_visitor = 9
    visitor_values = np.random.default_rng(0).normal(size=visitor_count)
    visitor_ids = np.arange(visitor_count).astype(str)
    bootstrap = VisitorBootstrap(visitor_ids.repeat(searches_per_visitor).tolist())

    estimate = bootstrap.estimate_mean(visitor_values.repeat(searches_per_visitor))

    mean = visitor_values.mean()
    margin = 1.96 * visitor_values.std() / math.sqrt(visitor_count)
    assert estimate.interval == pytest.approx((mean - margin, mean + margin), abs=0.01)


def test_bootstrap_omits_interval_for_few_visitors():
    estimate = VisitorBootstrap(["ann", "bob"]).estimate_mean(np.array([0.0, 1.0]))

    assert estimate == Estimate(mean=0.5, interval=None)


def test_bootstrap_skips_undefined_values():
    estimate = VisitorBootstrap(["ann", "bob"]).estimate_mean(np.array([math.nan, 1.0]))

    assert estimate.mean == 1.0
