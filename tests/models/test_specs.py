"""The contract of `Scorer`, checked for every row of the model table."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest

from tests.support.sgr_examples import ignore_progress
from trailrank.backend.demo.simulation import load_demo_catalog
from trailrank.core.context import Candidate, Context, Example, HistoryEvent, SessionTurn
from trailrank.core.records import Document
from trailrank.core.settings import Settings
from trailrank.models.inputs import LabeledInput
from trailrank.models.lifecycle import FirstStageJob, ModelSource, RerankerDatasets, RerankerJob, ResidualExample
from trailrank.models.protocol import ScoringRequest
from trailrank.models.sgr.config import SgrConfig
from trailrank.models.specs import MODEL_SPECS, group_model_names, list_ablations

DOCUMENTS = load_demo_catalog()[::8]
CANDIDATES = [Candidate(document, bm25=float(index)) for index, document in enumerate(DOCUMENTS)]
SHOWN_IDS = tuple(document.id for document in DOCUMENTS)
HISTORY = tuple(HistoryEvent(index, f"s{index // 2}", "cars", DOCUMENTS[1].id, "click", 1) for index in range(6))
NEW_VISITOR = Context("jaguar")
RETURNING_VISITOR = Context(
    "python", "s2", (SessionTurn("cars", (DOCUMENTS[1],)),), query_clicks={DOCUMENTS[2].id: 3}, history=HISTORY, time=9
)
EXAMPLES = [
    Example(NEW_VISITOR, CANDIDATES, (DOCUMENTS[0],), SHOWN_IDS),
    Example(RETURNING_VISITOR, CANDIDATES, (DOCUMENTS[2],), SHOWN_IDS[::-1]),
    Example(NEW_VISITOR, CANDIDATES, (DOCUMENTS[0],), SHOWN_IDS[::-1]),
]
# LambdaMART needs 100 rows in each leaf.
TRAINING_REPEAT_COUNT = {"counters": 60}


@pytest.fixture(scope="module", params=MODEL_SPECS)
def spec(request):
    return MODEL_SPECS[request.param]


def build_job(spec, settings, output_path, featurizer):
    if spec.stage == "first":
        training = []
        for example in EXAMPLES:
            model_input = featurizer.build_input(example.context, example.candidates, [spec.name])
            training.append(LabeledInput.from_example(model_input, example, "user"))
        training *= TRAINING_REPEAT_COUNT.get(spec.name, 1)
        return FirstStageJob(spec.name, settings, output_path, 0, featurizer.embeddings, training, training)
    return RerankerJob(
        settings=settings,
        output_path=output_path,
        seed=0,
        timeout_seconds=600,
        datasets=RerankerDatasets(EXAMPLES, [], []),
        residual_examples=[ResidualExample(example, [0.0] * len(CANDIDATES)) for example in EXAMPLES],
        sgr_config=SgrConfig(steps=2),
        initial_weights_path=None,
        checkpoint_path=output_path.with_name("checkpoint.safetensors"),
        report_progress=ignore_progress,
    )


@pytest.fixture(scope="module")
def source(spec, featurizer, tiny_llm, tmp_path_factory):
    """Train the model, and return the `ModelSource` of its saved weights."""
    settings = Settings(llm=tiny_llm, precision="fp32").models
    weights_path = None
    if spec.weights_file:
        weights_path = tmp_path_factory.mktemp("bundle") / spec.weights_file
        assert spec.train(build_job(spec, settings, weights_path, featurizer)).is_trained
    return ModelSource(spec.name, settings, weights_path, featurizer.embeddings)


@pytest.fixture(scope="module")
def score(spec, source, featurizer):
    """Return a function that scores requests. Each `instance` number loads the model once."""
    load_instance = cache(lambda _: spec.load(source))

    def score_requests(*requests, instance=0):
        inputs = requests
        if spec.stage == "first":
            inputs = [featurizer.build_input(*request, [spec.name]) for request in requests]
        return load_instance(instance).score(inputs)

    return score_requests


def test_scorer_gives_different_candidates_different_scores(score):
    scores = score(ScoringRequest(NEW_VISITOR, CANDIDATES))
    assert scores.shape == (len(CANDIDATES),)
    assert np.ptp(scores) > 0


def test_scorer_batch_equals_single_requests(score):
    requests = [ScoringRequest(RETURNING_VISITOR, CANDIDATES), ScoringRequest(NEW_VISITOR, CANDIDATES[:2])]
    expected = np.concatenate([score(request) for request in requests])
    np.testing.assert_allclose(score(*requests), expected, atol=1e-4)


def test_scorer_gives_duplicate_candidates_equal_scores(score):
    first, _, duplicate = score(ScoringRequest(RETURNING_VISITOR, [CANDIDATES[2], CANDIDATES[0], CANDIDATES[2]]))
    assert duplicate == pytest.approx(first, abs=1e-4)


def test_scorer_gives_empty_text_a_finite_score(score):
    (empty_score,) = score(ScoringRequest(Context(""), [Candidate(Document("empty", ""))]))
    assert np.isfinite(empty_score)


def test_saved_weights_determine_the_scores(score):
    request = ScoringRequest(RETURNING_VISITOR, CANDIDATES)
    np.testing.assert_allclose(score(request, instance=1), score(request), atol=1e-4)


def test_ablation_omits_every_model_of_its_ranker():
    assert list_ablations()["auto-without-hexa"] == {"hexa", "sequence"}


def test_group_model_names_separates_rerankers_and_joins_first_stage_models():
    assert group_model_names(["hexa", "sgr", "counters", "text"]) == [("sgr",), ("text",), ("hexa", "counters")]


def test_model_table_imports_no_torch():
    code = "import sys, trailrank.models.specs; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
