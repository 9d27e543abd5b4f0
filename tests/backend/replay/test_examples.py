"""An example holds what its search would have been served, and nothing from that search's future."""

import pickle
import random
from contextlib import closing

import pytest

from tests.support.api_client import create_api_client
from tests.support.random_logs import START_MS
from tests.support.sgr_examples import ignore_progress
from trailrank.backend.demo.simulation import load_demo_catalog
from trailrank.backend.evaluation.config import EvaluationConfig
from trailrank.backend.evaluation.dataset import build_evaluation_queries
from trailrank.backend.evaluation.judgments import get_click_grades
from trailrank.backend.replay.examples import ExampleBuilder
from trailrank.backend.replay.snapshot import read_indexed_documents, refresh_embeddings
from trailrank.backend.search.scoring import CascadeRanker
from trailrank.backend.services.connection import open_local_services
from trailrank.backend.services.inference_runtime import InferenceRuntime
from trailrank.backend.stores import open_embedding_cache, open_index
from trailrank.core.records import Interaction, Search
from trailrank.core.session_graph import SessionGraph
from trailrank.core.sessions import LoggedSearch
from trailrank.core.settings import Settings
from trailrank.models.featurizer import Featurizer
from trailrank.models.fusion.prior import compute_prior_scores
from trailrank.models.sgr.prompts import build_ranking_prompts
from trailrank.models.sgr.sampling import sample_edge_prediction

DOC_IDS = [document.id for document in load_demo_catalog()]


class ReplayEnvironment:
    """The demo's catalog with its embeddings, over which any history can be replayed."""

    def __init__(self, settings, index):
        self._settings = settings
        self._index = index
        self._catalog = read_indexed_documents(index)
        self._embeddings = open_embedding_cache(settings)

    def collect_training_inputs(self, history, search_index):
        """Return everything that any model reads for the search at `search_index`, from each candidate pool."""
        builder = self._create_builder(history)
        logged = next(builder.graph.replay(history, [history[search_index]]))
        attributes = builder.graph.get_search_attributes(logged)
        examples = {pool: builder.build_example(logged, pool) for pool in ("served", "shown", "either")}
        edge_examples = [sample_edge_prediction(examples["served"], "x", random.Random(seed)) for seed in range(40)]
        return {
            "session_edges": SessionGraph.from_turns(examples["served"].context.turns).edges,
            "edge_prediction_contexts": {tuple(edge_example.history_edges) for edge_example in edge_examples},
            "query_frequency": attributes.query_frequency,
            "is_returning_user": attributes.is_returning_user,
            **{pool: self._collect_model_inputs(example) for pool, example in examples.items()},
        }

    def collect_evaluation_inputs(self, history, search_index):
        builder = self._create_builder(history)
        (query,) = build_evaluation_queries(
            builder, history, [history[search_index]], get_click_grades, EvaluationConfig(), ignore_progress
        )
        return self._collect_model_inputs(query.example)

    def _create_builder(self, history):
        refresh_embeddings(self._embeddings, self._catalog, history, ignore_progress)
        return ExampleBuilder(self._settings, self._index, self._catalog, self._embeddings)

    def _collect_model_inputs(self, example):
        context = example.context
        documents = [candidate.document for candidate in example.candidates]
        model_input = Featurizer(self._embeddings, []).build_input(context, example.candidates, ["hexa", "hrnn"])
        return {
            "context": context,
            "candidates": example.candidates,
            "prior_scores": compute_prior_scores(context, example.candidates).tolist(),
            "model_input": pickle.dumps(model_input),
            "prompts": [build_ranking_prompts(context, documents, style) for style in ("graph", "flat", "query")],
        }


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    settings = Settings(data=tmp_path_factory.mktemp("data"))
    with closing(open_index(settings)) as index:
        index.upsert(load_demo_catalog())
        yield ReplayEnvironment(settings, index)


@pytest.fixture(scope="module")
def history():
    """Thirty searches, 10 ms apart. Some of their clicks arrive after the next search."""
    rng = random.Random(0)
    logged_searches = []
    for search_index in range(30):
        user_id = rng.choice(["ann", "bob"])
        search = Search(
            id=f"{search_index:02}",
            time=START_MS + 10 * search_index,
            query=rng.choice(["jaguar", "jaguars", "python", f"beans {search_index // 4}"]),
            user=user_id,
            shown=tuple(rng.sample(DOC_IDS, 4)),
        )
        clicks = tuple(
            Interaction(search.id, doc_id, "click", search.time + rng.choice([0, 1, 15]))
            for doc_id in rng.sample(DOC_IDS, rng.randint(1, 3))
        )
        logged_searches.append(LoggedSearch(search, clicks, session_id=user_id))
    return logged_searches


def alter_future(history, search_index):
    """Move the search's own clicks and all later clicks to other documents, and change the later queries."""
    rng = random.Random(search_index)
    arrival_ms = history[search_index].search.time
    altered_history = []
    for index, logged in enumerate(history):
        search = logged.search
        if index > search_index:
            search = search._replace(query=f"{search.query} too")
        clicks = []
        for click in logged.interactions:
            is_future = index >= search_index or click.time > arrival_ms
            other_doc_ids = [doc_id for doc_id in DOC_IDS if doc_id != click.doc_id]
            clicks.append(click._replace(doc_id=rng.choice(other_doc_ids)) if is_future else click)
        altered_history.append(logged._replace(search=search, interactions=tuple(clicks)))
    return altered_history


@pytest.mark.parametrize("search_index", range(5, 30, 3))
def test_training_inputs_do_not_depend_on_the_future(environment, history, search_index):
    altered_history = alter_future(history, search_index)
    assert altered_history[search_index] != history[search_index]
    expected = environment.collect_training_inputs(history, search_index)
    assert environment.collect_training_inputs(altered_history, search_index) == expected


def test_evaluation_inputs_do_not_depend_on_the_future(environment, history):
    expected = environment.collect_evaluation_inputs(history, 20)
    assert environment.collect_evaluation_inputs(alter_future(history, 20), 20) == expected


def test_training_inputs_depend_on_the_past(environment, history):
    original_inputs = environment.collect_training_inputs(history, 20)
    assert environment.collect_training_inputs(alter_future(history, 0), 20) != original_inputs


def test_replayed_examples_equal_what_serving_ranked(tmp_path, monkeypatch):
    served_inputs = []
    rank = CascadeRanker.rank

    def record_and_rank(ranker, context, candidates):
        trimmed = [candidate._replace(document=candidate.document.trim_for_models()) for candidate in candidates]
        served_inputs.append((context, trimmed))
        return rank(ranker, context, candidates)

    monkeypatch.setattr(CascadeRanker, "rank", record_and_rank)
    # Without embeddings, the two sides involve no arithmetic that depends on batching, and must be exactly equal.
    monkeypatch.setattr(InferenceRuntime, "start", lambda *args, **kwargs: None)
    settings = Settings(data=tmp_path, deadline_ms=60_000)
    rng = random.Random(0)
    with open_local_services(settings) as services:
        services.catalog.add_documents(load_demo_catalog())
        api_client = create_api_client(services)
        for minute in range(10):
            timestamp_ms = START_MS + minute * 60_000
            query = rng.choice(["jaguar", "jaguar cars", "python"])
            response = api_client.search(query, user_id=rng.choice(["ann", "bob"]), timestamp=timestamp_ms)
            click = {"type": "click", "search_id": response["search_id"], "doc_id": rng.choice(DOC_IDS)}
            api_client.post("/v1/events", json={"events": [click | {"timestamp": timestamp_ms + 1}]}).raise_for_status()
        logged_searches = list(services.events.iter_searches())

    with closing(open_index(settings)) as index:
        builder = ExampleBuilder(settings, index, read_indexed_documents(index), None)
        replay = builder.graph.replay(logged_searches, logged_searches)
        examples = [builder.build_example(logged, "served") for logged in replay]
    assert len(examples) == 10
    assert [(example.context, example.candidates) for example in examples] == served_inputs
