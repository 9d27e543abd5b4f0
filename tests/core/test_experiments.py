from collections import Counter

import pytest

from trailrank.core.experiments import Experiment, Variant

EXPERIMENT = Experiment(name="may", variants={"control": {"share": 0.5, "ranker": "bm25"}, "treatment": {"share": 0.3}})


def test_assign_variant_gives_each_variant_its_share():
    visitor_count = 20_000
    assignments = [EXPERIMENT.assign_variant(str(visitor_id)) for visitor_id in range(visitor_count)]
    label_counts = Counter(label for label, _ in assignments)
    fractions = {label: count / visitor_count for label, count in label_counts.items()}
    assert fractions == pytest.approx({"may/control": 0.5, "may/treatment": 0.3, "": 0.2}, abs=0.015)


def test_assign_variant_returns_the_options_of_the_labeled_variant():
    variants_by_label = dict(EXPERIMENT.assign_variant(str(visitor_id)) for visitor_id in range(100))
    assert variants_by_label == {
        "may/control": Variant(share=0.5, ranker="bm25"),
        "may/treatment": Variant(share=0.3),
        "": Variant(),
    }
