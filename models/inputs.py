"""The numeric form of a search that the first-stage models take as input."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from trailrank.core.context import Example
from trailrank.models.embeddings.documents import DocumentCodes
from trailrank.models.hexa.graphs import HexaGraphs
from trailrank.models.hrnn.history import EncodedHistory
from trailrank.models.labels import get_click_labels, get_shown_positions

# The columns of `DocumentCodes`.
EMBEDDING_ROW_COLUMN = 0
ID_HASH_COLUMN = 1
FACET_COLUMNS = slice(2, None)


class ModelInput(NamedTuple):
    query_row: int
    """The query's row in the index of query embeddings."""
    query_hash: int
    candidates: DocumentCodes
    features: NDArray[np.float16]
    """Shape [candidates, features]. `FEATURE_NAMES` names the columns."""
    graphs: HexaGraphs | None
    """`None` unless a model's spec asks for it."""
    history: EncodedHistory | None
    """`None` unless a model's spec asks for it, and the user has enough history."""


class LabeledInput(NamedTuple):
    """A logged search with at least one clicked candidate. Each array has one entry per candidate."""

    model_input: ModelInput
    is_clicked: NDArray[np.bool_]
    is_shown: NDArray[np.bool_]
    positions: NDArray[np.int32]
    user_id: str

    @classmethod
    def from_example(cls, model_input: ModelInput, example: Example, user_id: str) -> Self:
        is_shown = np.array([candidate.document.id in example.shown for candidate in example.candidates], dtype=bool)
        return cls(model_input, get_click_labels(example), is_shown, get_shown_positions(example), user_id)

    def select_candidates(self, indices: NDArray[np.intp]) -> LabeledInput:
        model_input = self.model_input._replace(
            candidates=self.model_input.candidates[indices], features=self.model_input.features[indices]
        )
        return LabeledInput(
            model_input, self.is_clicked[indices], self.is_shown[indices], self.positions[indices], self.user_id
        )
