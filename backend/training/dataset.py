"""The first stage of training: replay the log, and build an example from each search as it would have been served."""

import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from random import Random

from trailrank.backend.replay.examples import ExampleBuilder
from trailrank.backend.replay.snapshot import RecordFile, open_log_snapshot, read_indexed_documents, refresh_embeddings
from trailrank.backend.stores import open_embedding_cache, open_index
from trailrank.backend.training.reranker_examples import ExampleMetadata, sample_negatives, strip_context
from trailrank.backend.training.run import TrainingRun
from trailrank.backend.training.run_directory import DatasetSummary
from trailrank.backend.training.splits import DataSplits, split_by_time
from trailrank.core.context import Example
from trailrank.core.errors import InputError
from trailrank.core.records import Document
from trailrank.core.sessions import LoggedSearch
from trailrank.core.timestamps import get_current_time_ms
from trailrank.models.embeddings.cache import EmbeddingCache
from trailrank.models.features.string_similarity import find_common_words
from trailrank.models.featurizer import Featurizer
from trailrank.models.fusion.prior import Scores, compute_prior_scores
from trailrank.models.inputs import LabeledInput
from trailrank.models.labels import get_click_labels
from trailrank.models.pretrained import download_models


@dataclass
class Examples:
    """The examples that stay in memory, in time order. The inputs are empty if no first-stage model is trained."""

    training_inputs: list[LabeledInput] = field(default_factory=list)
    validation_inputs: list[LabeledInput] = field(default_factory=list)
    validation_examples: list[Example] = field(default_factory=list)
    validation_prior_scores: list[Scores] = field(default_factory=list)
    later_training_examples: deque[Example] = field(default_factory=deque)
    """The examples of the later half of `training_inputs`, if a residual reranker is trained."""
    metadata: list[ExampleMetadata] = field(default_factory=list)


@dataclass(frozen=True)
class Dataset:
    summary: DatasetSummary
    examples: Examples
    embeddings: EmbeddingCache | None


def build_dataset(run: TrainingRun) -> Dataset:
    """Build every example, and write the rerankers' copies of them to `run.directory.examples_file`."""
    run.report_progress("Reading the log", None)
    snapshot_time_ms = get_current_time_ms()
    with open_log_snapshot(run.settings) as history, closing(open_index(run.settings)) as index:
        catalog = read_indexed_documents(index)
        splits = split_by_time(history, catalog, run.config)
        embeddings, setup_seconds = _prepare_pretrained_models(run, catalog, history)
        common_words = find_common_words([document.title for document in catalog.values()])
        featurizer = None
        if embeddings is not None and run.config.select_trained_specs("first"):
            featurizer = Featurizer(embeddings, common_words)
        builder = ExampleBuilder(run.settings, index, catalog, embeddings)
        examples = _collect_examples(run, history, splits, builder, featurizer)

    training_count = len(examples.metadata) - len(examples.validation_examples)
    if training_count == 0:
        raise InputError("No search had both a clicked and an unclicked candidate, so there is nothing to train on.")
    summary = DatasetSummary(
        snapshot_time_ms=snapshot_time_ms,
        common_words=common_words,
        example_metadata=examples.metadata,
        training_count=training_count,
        trained_until_ms=splits.training[-1].search.time,
        seen_until_ms=splits.validation[-1].search.time,
        setup_seconds=setup_seconds,
    )
    return Dataset(summary, examples, embeddings)


def _prepare_pretrained_models(
    run: TrainingRun, catalog: Mapping[str, Document], history: Iterable[LoggedSearch]
) -> tuple[EmbeddingCache | None, float]:
    """Download the pretrained models, and embed new texts if the run needs embeddings.

    Also returns the seconds that this took, or 0 if there was nothing to download or embed.
    """
    start_time = time.monotonic()
    pretrained_names = [run.settings.cross_encoder]
    if run.config.trains_llm:
        pretrained_names.append(run.model_settings.llm)
    has_downloaded = download_models(*pretrained_names)

    embeddings = None
    embedded_count = 0
    if run.config.select_trained_specs("first") or not run.config.only_shown:
        embeddings = open_embedding_cache(run.settings)
        embedded_count = refresh_embeddings(embeddings, catalog, history, run.report_progress)
    setup_seconds = time.monotonic() - start_time if has_downloaded or embedded_count else 0
    return embeddings, setup_seconds


def _collect_examples(
    run: TrainingRun,
    history: Iterable[LoggedSearch],
    splits: DataSplits,
    builder: ExampleBuilder,
    featurizer: Featurizer | None,
) -> Examples:
    """Replay `history`, and keep each search of `splits` that has both a clicked and an unclicked candidate."""
    searches = [*splits.training, *splits.validation]
    model_names = [spec.name for spec in run.config.select_trained_specs("first")]
    rng = Random(run.config.sgr_config.seed)
    examples = Examples()
    with run.directory.examples_file.open("wb") as file:
        reranker_examples = RecordFile(file, Example)
        for index, logged in enumerate(builder.graph.replay(history, searches)):
            run.report_progress("Building examples", index / len(searches))
            example = builder.build_example(logged, "shown" if run.config.only_shown else "either")
            is_clicked = get_click_labels(example)
            if is_clicked.all() or not is_clicked.any():
                continue
            reranker_examples.write_records([sample_negatives(example, rng)])
            examples.metadata.append(ExampleMetadata(logged.search.time, logged.session_id))

            is_validation = index >= len(splits.training)
            if is_validation:
                examples.validation_examples.append(strip_context(example))
                examples.validation_prior_scores.append(compute_prior_scores(example.context, example.candidates))
            if featurizer is not None:
                model_input = featurizer.build_input(example.context, example.candidates, model_names)
                labeled = LabeledInput.from_example(model_input, example, logged.search.user)
                if is_validation:
                    examples.validation_inputs.append(labeled)
                else:
                    _add_training_input(examples, labeled, example, run.config.needs_residual_examples)
    return examples


def _add_training_input(examples: Examples, labeled: LabeledInput, example: Example, keep_later_half: bool) -> None:
    examples.training_inputs.append(labeled)
    if keep_later_half:
        examples.later_training_examples.append(strip_context(example))
        if len(examples.later_training_examples) > (len(examples.training_inputs) + 1) // 2:
            examples.later_training_examples.popleft()
