"""The model stages of a live request. A model that fails or times out is skipped, and named in `degraded`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from trailrank.backend.inference.protocol import InferenceBackend
from trailrank.backend.search.request_state import SCORING_DEADLINE_FRACTION, RequestState
from trailrank.core.context import Candidate, Context
from trailrank.models.fusion.cascade import Ranking, ScoresByModel, rank_candidates
from trailrank.models.specs import is_reranker

FIRST_STAGE_CANDIDATES_PER_TIMEOUT = 200
UNTRAINED_DEGRADED_STAGE = "sgr"
"""What `auto` reports in `degraded` until the first bundle is published."""


@dataclass(frozen=True)
class CascadeRanker:
    """Ranks with the cascade that the request's bundle has for the request's ranker."""

    inference: InferenceBackend
    state: RequestState

    def rank(self, context: Context, candidates: Sequence[Candidate]) -> Ranking:
        bundle_info = self.state.bundle_info
        cascade = bundle_info.cascades.get(self.state.ranker)
        if cascade is None:
            self.state.mark_degraded(self.state.ranker)
            cascade = bundle_info.cascades["fast"]
        elif self.state.ranker == "auto" and not bundle_info.version:
            self.state.mark_degraded(UNTRAINED_DEGRADED_STAGE)
        return rank_candidates(cascade, context, candidates, self.state.rerank_depth, partial(self.score, context))

    def score(self, context: Context, model_names: Sequence[str], candidates: Sequence[Candidate]) -> ScoresByModel:
        """Return the scores of each of `model_names`, or an empty mapping if any of them fails."""
        self._extend_timeout(model_names, len(candidates))
        deadline = self.state.get_deadline(SCORING_DEADLINE_FRACTION * self.state.timeout_multiplier)
        with self.state.run_optional_stage(*model_names):
            return self.inference.score(self.state.bundle_info, model_names, context, candidates, deadline)
        return {}

    def _extend_timeout(self, model_names: Sequence[str], candidate_count: int) -> None:
        """Extend the timeout in proportion, if there are more candidates than one timeout is meant for."""
        if any(is_reranker(name) for name in model_names):
            candidates_per_timeout = self.state.rerank_depth
        else:
            candidates_per_timeout = FIRST_STAGE_CANDIDATES_PER_TIMEOUT
        multiplier = math.ceil(candidate_count / candidates_per_timeout)
        self.state.timeout_multiplier = max(self.state.timeout_multiplier, multiplier)
