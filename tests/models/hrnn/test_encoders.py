import torch

from tests.models.hrnn.histories import CANDIDATES, SESSIONS, build_context, create_ranker
from trailrank.models.hrnn.history import TYPE_COLUMN, encode_history
from trailrank.models.hrnn.model import WIDTH


def run_reference_gru_direction(gru, inputs, suffix):
    """Apply the GRU equations one step at a time, with the parameters whose names end in `suffix`."""
    parameters = {name.removesuffix(suffix): value for name, value in gru.named_parameters() if name.endswith(suffix)}
    state = torch.zeros(gru.hidden_size)
    states = []
    for step_input in inputs:
        input_reset, input_update, input_new = (parameters["weight_ih"] @ step_input + parameters["bias_ih"]).chunk(3)
        state_reset, state_update, state_new = (parameters["weight_hh"] @ state + parameters["bias_hh"]).chunk(3)
        reset_gate = (input_reset + state_reset).sigmoid()
        update_gate = (input_update + state_update).sigmoid()
        state = (1 - update_gate) * (input_new + reset_gate * state_new).tanh() + update_gate * state
        states.append(state)
    return torch.stack(states)


def run_reference_gru(gru, inputs):
    forward_states = run_reference_gru_direction(gru, inputs, "_l0")
    backward_states = run_reference_gru_direction(gru, inputs.flip(0), "_l0_reverse").flip(0)
    return torch.cat([forward_states, backward_states], dim=1)


def test_hierarchical_encoder_equals_its_equations(featurizer):
    ranker = create_ranker(featurizer)
    encoder = ranker.encoder
    history = encode_history(build_context(SESSIONS), featurizer.embeddings)
    query = torch.randn(WIDTH)

    session_vectors = []
    for events, age in zip(history.split_sessions(), history.session_ages, strict=True):
        weights = torch.tensor([1.0, 2, 3, 4])[events[:, TYPE_COLUMN]]
        event_states = run_reference_gru(encoder.event_gru, ranker.embed_events(events))
        session_vectors.append(weights @ event_states / weights.sum() + encoder.age_embeddings[age])
    sessions = torch.stack(session_vectors)
    states = run_reference_gru(encoder.session_gru, sessions) + sessions
    logits = [encoder.attention_scorer(torch.cat([state, query, state * query])) for state in states]
    attention = torch.cat(logits).softmax(0)

    encoding = encoder([history], ranker.embed_events, query[None])
    torch.testing.assert_close(encoding.session_attention[0], attention)
    torch.testing.assert_close(encoding.vectors[0], attention @ states)


def test_hierarchical_encoder_encodes_a_shared_session_once(featurizer):
    ranker = create_ranker(featurizer)
    encoded_event_counts = []
    ranker.encoder.event_gru.register_forward_pre_hook(
        lambda _, inputs: encoded_event_counts.append(len(inputs[0].data))
    )
    contexts = [build_context(SESSIONS[:session_count]) for session_count in (2, 3, 3)]
    ranker.score([featurizer.build_input(context, CANDIDATES, ["hrnn"]) for context in contexts])
    assert encoded_event_counts == [sum(map(len, SESSIONS))]
