import pytest

from trailrank.core.errors import InputError, UnavailableError
from trailrank.models.bundle import BundleStore, Manifest
from trailrank.models.sgr.config import SgrConfig

MANIFEST = Manifest(
    models=["sgr"],
    llm="llm",
    encoder="encoder",
    cross_encoder="cross-encoder",
    cascades={},
    sgr_config=SgrConfig(),
    trained_until=0,
    seen_until=0,
)


@pytest.fixture
def store(tmp_path):
    return BundleStore(tmp_path / "models")


@pytest.fixture
def publish(store, tmp_path):
    def publish_bundle(name=None):
        adapter_directory = tmp_path / "staging" / "sgr"
        adapter_directory.mkdir(parents=True)
        (adapter_directory / "adapter_model.safetensors").write_bytes(b"weights")
        return store.publish(tmp_path / "staging", MANIFEST, name)

    return publish_bundle


def test_publish_activates_the_bundle(store, publish):
    bundle = publish()
    assert store.open_bundle(store.get_active_version()) == bundle


def test_publish_with_a_name_keeps_the_active_bundle(store, publish):
    active_bundle = publish()
    publish("experiment")
    assert store.get_active_version() == active_bundle.version


def test_open_bundle_rejects_changed_weights(store, publish):
    bundle = publish()
    (bundle.adapter_directory / "adapter_model.safetensors").write_bytes(b"truncated")
    with pytest.raises(UnavailableError, match="damaged"):
        store.open_bundle(bundle.version)


@pytest.mark.parametrize("name", ["experiment", "../outside", "CURRENT"])
def test_check_name_available_rejects_used_and_invalid_names(store, publish, name):
    publish("experiment")
    with pytest.raises(InputError, match="bundle"):
        store.check_name_available(name)
