"""Tests of the list of evaluated rankers."""

from trailrank.backend.evaluation.config import list_default_rankers, list_evaluation_rankers
from trailrank.models.specs import MODEL_SPECS, ModelSpec


def test_default_rankers_start_with_baselines_and_end_with_auto():
    baselines = ("logged", "bm25", "clicks", "p-click", "cross-encoder")

    assert list_default_rankers() == (*baselines, "hexa", "hrnn", "sgr", "fast", "auto")


def test_evaluation_rankers_include_new_model_and_its_ablation(monkeypatch):
    spec = ModelSpec(name="toy", stage="first", module="toy", weights_file=None, ranker="toy")
    monkeypatch.setitem(MODEL_SPECS, spec.name, spec)

    assert {"toy", "auto-without-toy"} <= set(list_evaluation_rankers())
