import time
from random import Random

import pytest
import torch

from tests.support.reference_scorer import ReferenceScorer
from tests.support.sgr_examples import CANDIDATES, CONTEXT, CPU, DEVICES, train_lora_model
from tests.support.tiny_llm import DEFAULT_LLM, save_tiny_llm
from trailrank.core.context import Candidate, Context, SessionTurn
from trailrank.core.errors import UnavailableError
from trailrank.core.records import Document
from trailrank.models.protocol import ScoringRequest
from trailrank.models.sgr.backbone import ARCHITECTURES
from trailrank.models.sgr.scorer import SgrScorer

CACHE_BYTES = 150_000
"""Too small for all sessions of `iter_session_batches`, so that the cache evicts entries."""
REQUEST = ScoringRequest(CONTEXT, CANDIDATES)
MANY_CANDIDATES = CANDIDATES + [Candidate(Document(f"x{index}", f"{index * 7919} things")) for index in range(300)]


@pytest.fixture(scope="module")
def scorer(tiny_llm):
    return SgrScorer(tiny_llm, None, CPU, torch.float32)


@pytest.fixture(scope="module")
def reference(tiny_llm):
    return ReferenceScorer(tiny_llm)


@pytest.fixture(params=DEVICES, ids=str)
def caching_scorer(request, tiny_llm):
    return SgrScorer(tiny_llm, None, request.param, torch.float32, cache_bytes=CACHE_BYTES)


def assert_matches_reference(scorer, reference, candidates=CANDIDATES):
    """Compare the scores of a search with a session history, and those of a search without one."""
    for context in (CONTEXT, Context("jaguar")):
        scores = scorer.score([ScoringRequest(context, candidates)])
        assert scores == pytest.approx(reference.score(context, candidates), abs=1e-4, rel=0)


def iter_session_batches():
    """Yield batches of random requests that extend three sessions, mixed with requests that have no session id."""
    rng = Random(0)
    turns_by_session = dict.fromkeys(("a", "b", "c", ""), ())
    for _ in range(14):
        requests = []
        for session_id in rng.choices(list(turns_by_session), k=rng.randint(1, 3)):
            query = rng.choice(["jaguar", "cars", "big cats"])
            candidates = rng.sample(CANDIDATES, 2)
            requests.append(ScoringRequest(Context(query, session_id, turns_by_session[session_id]), candidates))
            clicks = (candidates[0].document,) if rng.randint(0, 1) else ()
            turns_by_session[session_id] += (SessionTurn(query, clicks),)
        yield requests


def count_computed_tokens(scorer, context):
    """Score one candidate, and return the number of tokens that the forward pass embedded."""
    token_counts = []

    def record_token_count(_module, _inputs, embeddings):
        token_counts.append(len(embeddings))

    with scorer._decoder._token_embedding.register_forward_hook(record_token_count):
        scorer.score([ScoringRequest(context, CANDIDATES[:1])])
    return sum(token_counts)


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_scorer_matches_reference_for_default_llm_with_adapter(tmp_path, device):
    train_lora_model(DEFAULT_LLM, tmp_path, device)
    reference = ReferenceScorer(DEFAULT_LLM, tmp_path)
    # The comparison covers the adapter only if the adapter changes the scores.
    adapter_scores = reference.score(CONTEXT, CANDIDATES[:1])
    with reference.model.disable_adapter():
        assert reference.score(CONTEXT, CANDIDATES[:1]) != pytest.approx(adapter_scores, abs=0.01)

    assert_matches_reference(SgrScorer(DEFAULT_LLM, tmp_path, device, torch.float32), reference, CANDIDATES[:4])


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_scorer_matches_reference_for_each_architecture(tmp_path, architecture, device):
    backbone_name = save_tiny_llm(tmp_path / "llm", architecture)
    adapter_directory = tmp_path / "adapter"
    train_lora_model(backbone_name, adapter_directory, device)

    scorer = SgrScorer(backbone_name, adapter_directory, device, torch.float32)

    assert_matches_reference(scorer, ReferenceScorer(backbone_name, adapter_directory))


@pytest.mark.parametrize("style", ["flat", "query"])
def test_scorer_matches_reference_for_prompt_style(tiny_llm, reference, style):
    scores = SgrScorer(tiny_llm, None, CPU, torch.float32, style).score([REQUEST])

    assert scores == pytest.approx(reference.score(CONTEXT, CANDIDATES, style), abs=1e-4, rel=0)


def test_scorer_matches_reference_across_forward_passes(scorer, reference):
    assert_matches_reference(scorer, reference, MANY_CANDIDATES)


def test_score_is_independent_of_remaining_candidates(scorer):
    single_scores = scorer.score([ScoringRequest(CONTEXT, MANY_CANDIDATES[:1])])
    batch_scores = scorer.score([ScoringRequest(CONTEXT, MANY_CANDIDATES)])

    assert single_scores == pytest.approx(batch_scores[:1], abs=1e-4)


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_bf16_scores_are_close_to_fp32_scores(tiny_llm, tmp_path, device):
    train_lora_model(tiny_llm, tmp_path, device, torch.bfloat16)

    bf16_scores = SgrScorer(tiny_llm, tmp_path, device, torch.bfloat16).score([REQUEST])
    fp32_scores = SgrScorer(tiny_llm, tmp_path, device, torch.float32).score([REQUEST])

    assert bf16_scores == pytest.approx(fp32_scores, abs=0.05)


def test_scorer_raises_after_deadline(scorer):
    with pytest.raises(UnavailableError, match="deadline"):
        scorer.score([REQUEST], time.monotonic() - 1)


def test_scorer_matches_reference_with_batching_and_kv_cache(caching_scorer, reference):
    for requests in iter_session_batches():
        expected = []
        for context, candidates in requests:
            expected += reference.score(context, candidates)

        assert caching_scorer.score(requests) == pytest.approx(expected, abs=1e-4, rel=0)


def test_kv_cache_stays_within_size_limit(caching_scorer):
    for requests in iter_session_batches():
        caching_scorer.score(requests)

        if any(request.context.session_id for request in requests):
            assert 0 < caching_scorer.kv_cache.size_bytes <= CACHE_BYTES


def test_kv_cache_reduces_tokens_computed_for_next_request(caching_scorer):
    turns = tuple(SessionTurn(f"query {index}", (Document(str(index), f"Thing {index}"),)) for index in range(3))

    first_token_count = count_computed_tokens(caching_scorer, Context("cars", "session", turns))
    next_token_count = count_computed_tokens(caching_scorer, Context("cats", "session", (*turns, SessionTurn("cars"))))

    assert next_token_count < first_token_count / 2


def test_clear_session_cache_removes_all_entries(caching_scorer):
    caching_scorer.score([ScoringRequest(Context("cars", "session"), CANDIDATES)])

    caching_scorer.clear_session_cache()

    assert caching_scorer.kv_cache.size_bytes == 0
