import os
import time
from dataclasses import replace

import pytest
import torch

from tests.support.sgr_examples import ALL_TASKS, CPU
from tests.support.training import SGR_ONLY_CONFIG, load_stores, open_active_bundle, read_adapter_weights, run_training
from trailrank.backend.search.schemas import SearchRequest
from trailrank.backend.services.connection import open_local_services
from trailrank.backend.stores import open_bundle_store
from trailrank.backend.training.run_directory import RunDirectory
from trailrank.core.context import Candidate, Context
from trailrank.core.errors import InputError, TooFewSearchesError
from trailrank.core.records import Document, Interaction, Search
from trailrank.core.settings import Settings
from trailrank.models.protocol import ScoringRequest
from trailrank.models.sgr.config import SgrConfig
from trailrank.models.sgr.scorer import SgrScorer
from trailrank.models.specs import list_rankers


@pytest.fixture(scope="module")
def deployment(tiny_llm, tmp_path_factory):
    """Return the settings of stores with the demo's log, and an active bundle that holds only SGR."""
    settings = load_stores(Settings(data=tmp_path_factory.mktemp("data"), llm=tiny_llm, precision="fp32"))
    run_training(settings)
    return settings


@pytest.mark.parametrize(("settings", "prompt"), [("servers", "graph"), ("embedded", "flat")], indirect=["settings"])
def test_trained_adapter_is_the_one_that_is_served(settings, prompt):
    bundle = run_training(load_stores(settings), sgr_config=SgrConfig(prompt=prompt, steps=30))
    with open_local_services(settings) as services:
        response = services.ranking.search(SearchRequest(query="jaguar", ranker="sgr"))

    requests = [ScoringRequest(Context("jaguar"), [Candidate(Document(hit.id, hit.title)) for hit in response.hits])]
    trained_scores = SgrScorer(settings.llm, bundle.adapter_directory, CPU, torch.float32, prompt).score(requests)
    untrained_scores = SgrScorer(settings.llm, None, CPU, torch.float32, prompt).score(requests)
    assert response.model_version == bundle.version
    assert response.degraded == []
    assert [hit.score for hit in response.hits] == pytest.approx(trained_scores, abs=0.05)
    assert trained_scores != pytest.approx(untrained_scores, abs=0.05)


@pytest.fixture(scope="module")
def chinese_bundle(tiny_llm, tmp_path_factory):
    """Train every ranker on a log in a script without spaces."""
    titles = ["苹果手机", "苹果派食谱", "中国银行", "银行利率", "小米手机", "小米粥做法"]
    documents = [Document(str(index), title) for index, title in enumerate(titles)]
    events = []
    for index in range(90):
        document = documents[index % len(documents)]
        time_ms = 10**12 + index * 1000
        events.append(Search(f"s{index}", time_ms, document.title[:2], f"用户{index // 3}"))
        events.append(Interaction(f"s{index}", document.id, "click", time_ms))
    settings = load_stores(Settings(data=tmp_path_factory.mktemp("data"), llm=tiny_llm), documents, events)
    sgr_config = SgrConfig(pretraining=ALL_TASKS, steps=60, learning_rate=5e-3)
    return run_training(settings, sgr_config=sgr_config, models=list_rankers("required", "optional"))


def test_pretraining_lowers_node_perplexity_on_a_chinese_log(chinese_bundle):
    before, after = chinese_bundle.manifest.training_state.pretraining_metrics["node perplexity"]
    assert after < before
    assert "node perplexity" in chinese_bundle.summary


def test_ranking_stage_reaches_a_low_validation_loss_on_a_chinese_log(chinese_bundle):
    assert chinese_bundle.manifest.training_state.validation_losses[60] < 0.5


def train_one_negligible_step(settings, **config_changes):
    return run_training(settings, sgr_config=SgrConfig(steps=1, learning_rate=1e-8, seed=5), **config_changes)


def test_continued_run_starts_from_the_active_adapter(deployment):
    active_bundle = open_active_bundle(deployment)
    bundle = train_one_negligible_step(deployment, continue_from_active=True, bundle_name="continued")
    assert bundle.manifest.continued_from == active_bundle.version
    assert (read_adapter_weights(bundle) - read_adapter_weights(active_bundle)).abs().max() < 1e-6


def test_named_run_starts_from_the_backbone_and_is_not_activated(deployment):
    active_bundle = open_active_bundle(deployment)
    bundle = train_one_negligible_step(deployment, bundle_name="fresh")
    assert open_active_bundle(deployment) == active_bundle
    assert (read_adapter_weights(bundle) - read_adapter_weights(active_bundle)).abs().mean() > 1e-6


def test_run_rejects_an_invalid_bundle_name(deployment):
    with pytest.raises(InputError, match="cannot name a bundle"):
        run_training(deployment, bundle_name="../outside")


def test_run_with_too_few_searches_publishes_nothing(deployment):
    versions = open_bundle_store(deployment).list_versions()
    with pytest.raises(TooFewSearchesError, match="at least 50 searches"):
        run_training(deployment, until_ms=10**12)
    assert open_bundle_store(deployment).list_versions() == versions


def test_run_rejects_a_concurrent_run(deployment):
    with RunDirectory(deployment, SGR_ONLY_CONFIG, None).lock(), pytest.raises(InputError, match="Another training"):
        run_training(deployment)


def test_first_stage_does_not_depend_on_the_budget(deployment):
    expected = run_training(deployment, models=("counters",), bundle_name="long-budget").manifest
    manifest = run_training(deployment, models=("counters",), budget_seconds=0.1, bundle_name="short-budget").manifest
    assert manifest.searches == expected.searches
    assert manifest.checksums["counters.txt"] == expected.checksums["counters.txt"]


def test_run_warns_when_the_first_stage_exceeds_the_budget(deployment, caplog):
    run_training(deployment, budget_seconds=0.1, bundle_name="over-budget")
    assert "raise --budget" in caplog.text


@pytest.fixture(scope="module")
def interrupted_config(deployment):
    """Return the config of a run that was interrupted after its first stage."""

    def interrupt_second_stage(description, fraction):
        if description == "Fitting the second stage":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_training(deployment, interrupt_second_stage, bundle_name="interrupted")
    return replace(SGR_ONLY_CONFIG, bundle_name="interrupted")


def test_interrupted_run_resumes_only_with_the_same_config(deployment, interrupted_config):
    assert RunDirectory(deployment, interrupted_config, None).can_resume()
    assert not RunDirectory(deployment, replace(interrupted_config, max_searches=60), None).can_resume()


def test_interrupted_run_expires_after_a_day(deployment, interrupted_config):
    directory = RunDirectory(deployment, interrupted_config, None)
    paths = list(directory.path.iterdir())
    for path in paths:
        os.utime(path, (0, time.time() - 24 * 3600))
    can_resume = directory.can_resume()
    for path in paths:
        path.touch()
    assert not can_resume


def test_run_that_was_killed_after_publishing_is_not_resumed(deployment, interrupted_config, tmp_path):
    directory = RunDirectory(deployment, interrupted_config, None)
    published_directory = directory.staging_directory.rename(tmp_path / "published")
    can_resume = directory.can_resume()
    published_directory.rename(directory.staging_directory)
    assert not can_resume
