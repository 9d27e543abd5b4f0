from dataclasses import replace
from itertools import count
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import torch

from tests.support.sgr_examples import ALL_TASKS, CPU, DOCUMENTS, EXAMPLES, UNLIMITED_SECONDS
from trailrank.core.errors import InputError
from trailrank.models.lifecycle import RerankerDatasets
from trailrank.models.sgr import trainer
from trailrank.models.sgr.config import SgrConfig, TrainingState
from trailrank.models.sgr.lora_model import LoraModel
from trailrank.models.sgr.trainer import SgrTrainer, TrainingProgress

CONFIG = SgrConfig(pretraining=ALL_TASKS, batch_size=2, learning_rate=5e-3)
DATASETS = RerankerDatasets(training=EXAMPLES * 500, validation=EXAMPLES * 5, unseen_session_examples=EXAMPLES * 5)
BUDGET_SECONDS = 40


class CompletedRun(NamedTuple):
    state: TrainingState
    weights: torch.Tensor
    progress_reports: list[TrainingProgress]
    weights_by_step: dict[int, torch.Tensor]


@pytest.fixture(scope="module", autouse=True)
def _use_fake_clock():
    """Make each optimizer step take exactly one second on the trainer's clock."""
    seconds = count()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(trainer, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
        yield


def run_training(
    backbone_name,
    budget_seconds=UNLIMITED_SECONDS,
    datasets=DATASETS,
    checkpoint_path=None,
    interrupt_step=None,
    **config_changes,
):
    config = replace(CONFIG, **config_changes)
    model = LoraModel(backbone_name, CPU, torch.float32, config)
    progress_reports = []
    weights_by_step = {}

    def record_progress(progress):
        step = round(progress.elapsed_seconds)
        if step == interrupt_step:
            raise KeyboardInterrupt
        progress_reports.append(progress)
        weights_by_step[step] = model.weights.clone()

    state = SgrTrainer(model, config, datasets, checkpoint_path).fit(budget_seconds, record_progress)
    return CompletedRun(state, model.weights, progress_reports, weights_by_step)


@pytest.fixture(scope="module")
def budgeted_run(tiny_llm):
    return run_training(tiny_llm, BUDGET_SECONDS)


@pytest.fixture(scope="module")
def pretraining_metrics(tiny_llm):
    return run_training(tiny_llm, steps=1, pretraining_steps=60).state.pretraining_metrics


def test_trainer_derives_step_counts_from_budget(budgeted_run):
    assert budgeted_run.state.pretraining.planned_step_count == 10
    assert budgeted_run.state.ranking.planned_step_count == 30
    assert budgeted_run.state.elapsed_seconds == BUDGET_SECONDS


def test_trainer_reports_remaining_time(budgeted_run):
    remaining_seconds = [progress.remaining_seconds for progress in budgeted_run.progress_reports]

    assert remaining_seconds == list(reversed(range(BUDGET_SECONDS)))


def test_trainer_reproduces_budgeted_run_from_step_counts(tiny_llm, budgeted_run):
    run = run_training(tiny_llm, steps=30, pretraining_steps=10)

    assert torch.equal(run.weights, budgeted_run.weights)


def test_trainer_weights_depend_on_seed(tiny_llm, budgeted_run):
    run = run_training(tiny_llm, steps=30, pretraining_steps=10, seed=1)

    assert not torch.equal(run.weights, budgeted_run.weights)


def test_trainer_stops_when_steps_exceed_budget(tiny_llm):
    state = run_training(tiny_llm, budget_seconds=20, steps=1000, pretraining=()).state

    assert state.elapsed_seconds == 22
    assert state.best_step == 22


def test_trainer_stops_after_configured_epochs(tiny_llm):
    state = run_training(tiny_llm, datasets=DATASETS._replace(training=EXAMPLES * 3)).state

    assert state.pretraining.search_count == 6
    assert state.ranking.search_count == 12


def test_pretraining_raises_link_accuracy(pretraining_metrics):
    accuracy = pretraining_metrics["link accuracy"]

    assert accuracy.before < 0.7 < accuracy.after


def test_pretraining_lowers_node_perplexity(pretraining_metrics):
    perplexity = pretraining_metrics["node perplexity"]

    assert perplexity.after < perplexity.before / 2


def test_pretraining_raises_contrast_accuracy(pretraining_metrics):
    accuracy = pretraining_metrics["share that history helps"]

    assert accuracy.before < 1
    assert accuracy.after == 1


@pytest.mark.parametrize("interrupt_step", [7, 10, 12, 33, 39])
def test_resumed_run_equals_uninterrupted_run(tiny_llm, budgeted_run, tmp_path, interrupt_step):
    checkpoint_path = tmp_path / "checkpoint.safetensors"
    with pytest.raises(KeyboardInterrupt):
        run_training(tiny_llm, BUDGET_SECONDS, checkpoint_path=checkpoint_path, interrupt_step=interrupt_step)

    resumed_run = run_training(tiny_llm, BUDGET_SECONDS, checkpoint_path=checkpoint_path)

    first_resumed_step = min(resumed_run.weights_by_step)
    assert interrupt_step - 5 <= first_resumed_step <= interrupt_step
    assert resumed_run.state == budgeted_run.state
    assert torch.equal(resumed_run.weights, budgeted_run.weights)


def test_trainer_selects_earlier_weights_when_validation_loss_rises(tiny_llm):
    contradicting_examples = [replace(example, clicks=(DOCUMENTS[4],)) for example in EXAMPLES]
    datasets = DATASETS._replace(validation=contradicting_examples * 5)

    run = run_training(tiny_llm, datasets=datasets, steps=20, pretraining=())

    losses = run.state.validation_losses
    assert list(losses) == [10, 15, 20]
    assert min(losses, key=losses.get) == 10
    assert run.state.best_step == 10
    assert torch.equal(run.weights, run.weights_by_step[10])
    assert not torch.equal(run.weights, run.weights_by_step[20])


def test_trainer_selects_last_weights_when_validation_loss_falls(tiny_llm):
    assert run_training(tiny_llm, steps=20, pretraining=()).state.best_step == 20


def test_trainer_rejects_dataset_without_clicked_candidates(tiny_llm):
    examples = [replace(example, candidates=example.candidates[:1]) for example in EXAMPLES]

    with pytest.raises(InputError, match="both a clicked and an unclicked candidate"):
        run_training(tiny_llm, datasets=RerankerDatasets(examples, [], []), pretraining=())
