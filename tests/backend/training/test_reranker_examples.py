import pytest

from trailrank.backend.training.reranker_examples import ExampleMetadata, build_reranker_datasets

# Each example is its own index. Examples 3999 and 4000 share a session.
EXAMPLES = range(5000)
METADATA = [ExampleMetadata(time_ms=index + 1, session_id=f"s{(index + 1) // 2}") for index in EXAMPLES]
TRAINING_COUNT = 4000


def test_datasets_validate_on_the_examples_after_training():
    datasets = build_reranker_datasets(EXAMPLES, METADATA, TRAINING_COUNT)
    assert list(datasets.training) == list(range(4000))
    assert sorted(datasets.validation) == list(range(4000, 5000))


def test_unseen_session_examples_share_no_session_with_training():
    datasets = build_reranker_datasets(EXAMPLES, METADATA, TRAINING_COUNT)
    assert sorted(datasets.unseen_session_examples) == list(range(4001, 5000))


@pytest.mark.parametrize(("trained_until_ms", "first_index"), [(2500, 2500), (3990, 3000)])
def test_continued_training_uses_the_new_examples_and_at_least_a_thousand(trained_until_ms, first_index):
    datasets = build_reranker_datasets(EXAMPLES, METADATA, TRAINING_COUNT, trained_until_ms)
    assert list(datasets.training) == list(range(first_index, TRAINING_COUNT))
