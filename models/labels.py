"""The training labels of an example's candidates: whether each was clicked, and where it was shown.

Models train with a learned offset for each position and serve without it, which removes position bias.
"""

import numpy as np
from numpy.typing import NDArray

from trailrank.core.context import Example

POSITION_COUNT = 20
"""The number of distinct positions. A result further down the page gets the last of them."""


def get_click_labels(example: Example) -> NDArray[np.bool_]:
    clicked_ids = example.clicked_ids
    return np.array([candidate.document.id in clicked_ids for candidate in example.candidates], dtype=bool)


def get_shown_positions(example: Example) -> NDArray[np.int32]:
    """Return each candidate's zero-based position in the logged list.

    A candidate that was not shown gets the list's last position, so every position is 0 in a log without lists.
    """
    position_by_id = {doc_id: position for position, doc_id in enumerate(example.shown)}
    last_position = max(len(example.shown) - 1, 0)
    positions = [position_by_id.get(candidate.document.id, last_position) for candidate in example.candidates]
    return np.array(positions, dtype=np.int32).clip(max=POSITION_COUNT - 1)
