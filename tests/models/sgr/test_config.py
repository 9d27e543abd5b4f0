from pydantic import TypeAdapter

from trailrank.models.sgr.config import TrainingState

STORED_STAGE = {"planned": 4, "open_ended": False, "step": 4, "seconds": 2.5, "searches": 20, "loss": 1.5, "over": True}
STORED_STATE = {
    "pretraining": STORED_STAGE,
    "ranking": STORED_STAGE,
    "tasks": {"link accuracy": [0.5, 0.75]},
    "checks": {"4": 1.25},
    "best_step": 4,
}


def test_training_state_round_trips_with_stored_keys():
    adapter = TypeAdapter(TrainingState)

    state = adapter.validate_python(STORED_STATE)

    assert adapter.dump_python(state, mode="json") == STORED_STATE
