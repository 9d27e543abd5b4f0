"""Every model, trained on a simulated log and then served and evaluated."""

from random import Random

import pytest

from tests.support.api_client import get_hit_ids, open_api_client
from tests.support.random_logs import MINUTE_MS, START_MS
from tests.support.sgr_examples import ignore_progress
from tests.support.training import load_stores, open_active_bundle, run_training
from trailrank.backend.demo.simulation import load_demo_catalog
from trailrank.backend.evaluation.config import EvaluationConfig, list_evaluation_rankers
from trailrank.backend.evaluation.runner import run_evaluation
from trailrank.core.records import Interaction, Search
from trailrank.core.settings import Settings
from trailrank.core.timestamps import DAY_MS
from trailrank.models.features.names import FEATURE_NAMES
from trailrank.models.hexa import sequence_branch
from trailrank.models.sgr.config import SgrConfig
from trailrank.models.specs import list_rankers

# The first letter of a demo document's id is its category.
WILDLIFE, MOTORING = "w", "m"
TITLES = {document.id: document.title for document in load_demo_catalog()}


def simulate_log(user_count):
    """Each user stays in one category for three days. Only that history tells what "jaguar" means on the fourth."""
    rng = Random(0)
    events = []
    for user in range(user_count):
        category = rng.choice([WILDLIFE, MOTORING])
        doc_ids = [doc_id for doc_id, title in TITLES.items() if doc_id[0] == category and "Jaguar" not in title]
        clicks = []
        for day, doc_id in enumerate(rng.sample(doc_ids, 3)):
            clicks += [(day, TITLES[doc_id].lower(), doc_id)] * 2
        clicks.append((3, "jaguar", f"{category}0{rng.choice('12')}"))
        for index, (day, query, doc_id) in enumerate(clicks):
            time_ms = START_MS + (user + day) * DAY_MS + index * MINUTE_MS
            events.append(Search(f"{user}-{index}", time_ms, query, f"u{user}"))
            events.append(Interaction(f"{user}-{index}", doc_id, "click", time_ms))
    return events


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, tiny_llm):
    """Return the settings of stores whose active bundle has every model."""
    settings = Settings(data=tmp_path_factory.mktemp("data"), llm=tiny_llm, deadline_ms=60_000)
    load_stores(settings, events=simulate_log(100))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sequence_branch, "EPOCHS", 0.05)
        run_training(settings, sgr_config=SgrConfig(steps=2), models=list_rankers("required", "optional", "baseline"))
    return settings


@pytest.fixture(scope="module")
def evaluated_rankers(deployment):
    evaluation = run_evaluation(deployment, EvaluationConfig(ablations=True, max_searches=14), ignore_progress)
    return evaluation.summary.slices["all"].rankers


@pytest.fixture(scope="module")
def api_client(deployment, evaluated_rankers):
    """Serve the deployment. The evaluation comes first, because it must not see these tests' searches."""
    with open_api_client(deployment, []) as client:
        yield client


def test_evaluation_includes_every_ranker_and_ablation(evaluated_rankers):
    assert set(evaluated_rankers) == set(list_evaluation_rankers()) - {"logged"}


@pytest.mark.parametrize("ranker", ["hexa", "hrnn", "fast", "auto"])
def test_trained_ranker_has_a_high_mrr(evaluated_rankers, ranker):
    assert evaluated_rankers[ranker]["MRR@10"].mean > 0.8


def test_auto_omits_a_barely_trained_llm(deployment):
    bundle = open_active_bundle(deployment)
    assert "sgr" not in bundle.manifest.cascades["auto"].second_stage
    assert "not selected" in bundle.summary


def test_bundle_stores_feature_names_and_importance(deployment):
    bundle = open_active_bundle(deployment)
    importance = bundle.manifest.feature_importance
    assert bundle.manifest.feature_names == FEATURE_NAMES
    assert sum(importance.values()) == pytest.approx(1, abs=1e-3)
    assert max(importance, key=importance.get) in bundle.summary


def record_history(api_client, user_id, category):
    """Click three documents of `category` on three days, and return the options of the user's next search."""
    for day in range(3):
        doc_id = f"{category}0{5 + day}"
        for minute in range(2):
            time_ms = START_MS + (200 + day) * DAY_MS + minute * MINUTE_MS
            response = api_client.search(TITLES[doc_id], user_id=user_id, timestamp=time_ms, ranker="bm25")
            click = {"type": "click", "search_id": response["search_id"], "doc_id": doc_id, "timestamp": time_ms}
            api_client.post("/v1/events", json={"events": [click]}).raise_for_status()
    return {"user_id": user_id, "timestamp": START_MS + 204 * DAY_MS}


@pytest.mark.parametrize("category", [WILDLIFE, MOTORING])
def test_past_sessions_disambiguate_a_query(api_client, category):
    options = record_history(api_client, f"user-{category}", category)
    for ranker in ("hrnn", "fast", "auto"):
        response = api_client.search("jaguar", ranker=ranker, **options)
        assert get_hit_ids(response)[0].startswith(category)
        assert response["degraded"] == []


@pytest.fixture(scope="module")
def returning_user(api_client):
    return record_history(api_client, "returning", WILDLIFE)


@pytest.fixture(scope="module")
def explained_response(api_client, returning_user):
    return api_client.search("jaguar", explain=True, **returning_user)


def test_response_has_no_explanation_by_default(api_client, returning_user):
    response = api_client.search("jaguar", **returning_user)
    assert "explain" not in response
    assert "explain" not in response["hits"][0]


def test_explained_contributions_add_up_to_each_score(explained_response):
    hits = explained_response["hits"]
    totals = [sum(hit["explain"]["contributions"].values()) for hit in hits]
    assert totals == pytest.approx([hit["score"] for hit in hits], abs=1e-5)


def test_explanation_has_the_sources_and_first_stage_rank(explained_response):
    explanation = explained_response["hits"][0]["explain"]
    assert explanation["sources"].keys() >= {"index", "query clicks"}
    assert explanation["first_stage_rank"] < 5


def test_explained_prompt_has_the_first_hit(explained_response):
    title = explained_response["hits"][0]["title"]
    assert explained_response["explain"]["prompt"].endswith(f"(q1, jaguar) <click on> (d1, {title})?")


def test_explained_attention_covers_the_users_stored_sessions(api_client, returning_user):
    response = api_client.search("jaguar", ranker="hrnn", explain=True, **returning_user)
    sessions = response["explain"]["attended_sessions"]
    assert sum(session["weight"] for session in sessions) == pytest.approx(1)
    assert [api_client.get(f"/v1/sessions/{session['session_id']}").status_code for session in sessions] == [200] * 3


@pytest.mark.parametrize("ranker", ["auto", "fast", "hexa", "hrnn"])
def test_new_user_finds_a_new_document_with_a_new_query(api_client, ranker):
    api_client.put("/v1/documents/new", json={"title": "Cast iron teapot"}).raise_for_status()
    response = api_client.search("iron teapots", user_id=f"new to {ranker}", ranker=ranker)
    assert get_hit_ids(response)[0] == "new"
    assert response["degraded"] == []


@pytest.mark.parametrize("ranker", ["auto", "fast", "hexa", "hrnn"])
def test_rank_orders_unindexed_candidates_by_their_text(api_client, ranker):
    candidates = [{"id": "a", "title": "Garden hose"}, {"id": "b", "title": "Woollen socks"}, {"id": "c"}]
    response = api_client.search("wool sock", route="rank", ranker=ranker, candidates=candidates)
    assert get_hit_ids(response)[0] == "b"
