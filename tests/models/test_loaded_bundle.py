import pytest

from trailrank.core.errors import UnavailableError
from trailrank.core.settings import Settings
from trailrank.models.bundle import Bundle, Manifest
from trailrank.models.features.names import FEATURE_NAMES
from trailrank.models.hrnn.model import HrnnRanker
from trailrank.models.loaded_bundle import WARM_UP_REQUEST, LoadedBundle
from trailrank.models.sgr.config import SgrConfig


@pytest.fixture
def load_bundle(tmp_path, featurizer):
    """Return a function that loads a bundle of one untrained RNN, with the given changes to its manifest."""
    settings = Settings().models
    HrnnRanker(featurizer.embeddings).save(tmp_path / "hrnn.safetensors")
    manifest = Manifest(
        models=["hrnn"],
        llm=settings.llm,
        encoder=settings.encoder,
        cross_encoder=settings.cross_encoder,
        feature_names=FEATURE_NAMES,
        cascades={},
        sgr_config=SgrConfig(),
        trained_until=0,
        seen_until=0,
    )

    def load(**changes):
        return LoadedBundle(settings, Bundle(tmp_path, manifest.model_copy(update=changes)), featurizer.embeddings)

    return load


def test_loaded_bundle_scores_with_matching_features(load_bundle):
    assert load_bundle().score(["hrnn"], *WARM_UP_REQUEST)["hrnn"].shape == (1,)


def test_loaded_bundle_rejects_reordered_features(load_bundle):
    with pytest.raises(UnavailableError, match="feature_names"):
        load_bundle(feature_names=FEATURE_NAMES[::-1]).get_scorer("hrnn")


def test_loaded_bundle_rejects_another_encoder(load_bundle):
    with pytest.raises(UnavailableError, match="embeddings of another-encoder"):
        load_bundle(encoder="another-encoder").get_scorer("hrnn")


def test_loaded_bundle_names_a_model_that_was_not_trained(load_bundle):
    with pytest.raises(UnavailableError, match="no trained hexa model"):
        load_bundle().get_scorer("hexa")


def test_loaded_bundle_names_a_model_that_is_not_in_the_table(load_bundle):
    with pytest.raises(UnavailableError, match="no model named unknown"):
        load_bundle().get_scorer("unknown")
