"""Scores with one bundle's models, each loaded on first use. Serving, training and evaluation all go through this."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from trailrank.core.context import Candidate, Context
from trailrank.core.errors import TrailrankError, UnavailableError
from trailrank.core.records import Document
from trailrank.core.settings import ModelSettings
from trailrank.models.bundle import Bundle
from trailrank.models.embeddings.cache import EmbeddingCache
from trailrank.models.features.names import FEATURE_NAMES
from trailrank.models.featurizer import Featurizer
from trailrank.models.fusion.cascade import BUILT_IN_SCORERS, UNTRAINED_CASCADES, ScoresByModel
from trailrank.models.lifecycle import ModelSource
from trailrank.models.protocol import Scorer, ScoringRequest, SessionAttender, SessionAttention, SessionCacheOwner
from trailrank.models.specs import MODEL_SPECS, is_reranker

WARM_UP_REQUEST = ScoringRequest(Context(""), [Candidate(Document("", ""))])


class LoadedBundle:
    """One thread at a time may use the first-stage models, and one the rerankers.

    With no bundle, only a pretrained model can score. With no embeddings, only a reranker can.
    """

    def __init__(self, settings: ModelSettings, bundle: Bundle | None, embeddings: EmbeddingCache | None) -> None:
        self.version = bundle.version if bundle else None
        self.cascades = UNTRAINED_CASCADES | (bundle.manifest.cascades if bundle else {})
        self._settings = settings
        self._bundle = bundle
        self._embeddings = embeddings
        self._scorers: dict[str, Scorer[Any]] = {}
        self._load_errors: dict[str, str] = {}

    def score(self, model_names: Sequence[str], context: Context, candidates: Sequence[Candidate]) -> ScoresByModel:
        return self.score_batch(model_names, [ScoringRequest(context, candidates)], math.inf)[0]

    def score_batch(
        self, model_names: Sequence[str], requests: Sequence[ScoringRequest], deadline: float
    ) -> list[ScoresByModel]:
        """Score `requests` as one batch with each model. `deadline` is a value of `time.monotonic()`."""
        scorers = {name: self.get_scorer(name) for name in model_names}
        first_stage_names = [name for name in model_names if not is_reranker(name)]
        model_inputs = []
        if first_stage_names:
            model_inputs = [self._featurizer.build_input(*request, first_stage_names) for request in requests]

        split_indices = list(accumulate(len(request.candidates) for request in requests[:-1]))
        results = [{} for _ in requests]
        for name, scorer in scorers.items():
            scores = scorer.score(requests if is_reranker(name) else model_inputs, deadline)
            for result, request_scores in zip(results, np.split(scores, split_indices), strict=True):
                result[name] = request_scores
        return list(results)

    def get_required_models(self, ranker_names: Collection[str]) -> set[str]:
        """Return the models that the cascades of `ranker_names` use. Rankers that the bundle lacks are ignored."""
        model_names: set[str] = set()
        for ranker_name, cascade in self.cascades.items():
            if ranker_name in ranker_names:
                model_names.update(cascade.first_stage, cascade.second_stage)
        return model_names - BUILT_IN_SCORERS.keys()

    def get_attended_sessions(self, context: Context, candidates: Sequence[Candidate]) -> list[SessionAttention]:
        """Return the user's sessions, earliest first, with the attention weights of the model that reads history."""
        model_name = next(spec.name for spec in MODEL_SPECS.values() if spec.extra_input == "history")
        scorer = self.get_scorer(model_name)
        if not isinstance(scorer, SessionAttender):
            return []
        return scorer.get_attended_sessions(context, self._featurizer.build_input(context, candidates, [model_name]))

    def clear_session_caches(self) -> None:
        for scorer in list(self._scorers.values()):
            if isinstance(scorer, SessionCacheOwner):
                scorer.clear_session_cache()

    def get_scorer(self, model_name: str) -> Scorer[Any]:
        """Return the model, loading it if needed. Raises `UnavailableError` if it fails to load, and never retries."""
        if model_name not in self._scorers and model_name not in self._load_errors:
            try:
                self._scorers[model_name] = self._load_scorer(model_name)
            except TrailrankError as error:
                self._load_errors[model_name] = str(error)
        if model_name in self._load_errors:
            raise UnavailableError(self._load_errors[model_name])
        return self._scorers[model_name]

    def _load_scorer(self, model_name: str) -> Scorer[Any]:
        if model_name not in MODEL_SPECS:
            raise UnavailableError(f"This release has no model named {model_name}; upgrade trailrank or train again.")
        spec = MODEL_SPECS[model_name]
        source = ModelSource(model_name, self._settings)
        if self._bundle:
            manifest = self._bundle.manifest
            source = ModelSource(
                model_name,
                replace(self._settings, llm=manifest.llm, cross_encoder=manifest.cross_encoder),
                weights_path=self._bundle.find_weights_path(spec),
                embeddings=self._embeddings,
                prompt_style=manifest.sgr_config.prompt,
            )
            if spec.stage == "first":
                self._check_inputs_match(self._bundle)
        return spec.load(source)

    def _check_inputs_match(self, bundle: Bundle) -> None:
        """Raise `UnavailableError` unless the embeddings and features are those that `bundle` was trained on."""
        manifest = bundle.manifest
        if manifest.encoder != self._settings.encoder:
            raise UnavailableError(
                f"The bundle was trained on the embeddings of {manifest.encoder}, but encoder is set to"
                f" {self._settings.encoder}; set that encoder, or train again."
            )
        if manifest.feature_names is not None and manifest.feature_names != FEATURE_NAMES:
            raise UnavailableError(
                f"The feature_names of the bundle {bundle.version} differ from this release's; train again."
            )

    @cached_property
    def _featurizer(self) -> Featurizer:
        if self._embeddings is None or self._bundle is None:
            raise UnavailableError("The first-stage models need a bundle and the encoder's embeddings.")
        return Featurizer(self._embeddings, self._bundle.manifest.common_words)
