import time
from contextlib import closing

import pytest

from tests.support.api_client import publish_untrained_bundle
from tests.support.servers import wait_until
from trailrank.backend.data_directory import DataDirectory
from trailrank.backend.inference import bundle_watcher
from trailrank.backend.inference.local import LocalBackend
from trailrank.backend.stores import open_bundle_store
from trailrank.core.context import Candidate, Context
from trailrank.core.errors import UnavailableError
from trailrank.core.records import Document
from trailrank.core.settings import Settings

CANDIDATES = [Candidate(Document("lamp", "Desk lamp")), Candidate(Document("pan", "Pan"))]


@pytest.fixture(scope="module")
def settings(tmp_path_factory, tiny_llm):
    return Settings(data=tmp_path_factory.mktemp("data"), llm=tiny_llm)


@pytest.fixture(scope="module")
def backend(settings):
    """A backend that serves a bundle with the `sgr` model, and polls for new bundles."""
    publish_untrained_bundle(settings)
    with pytest.MonkeyPatch.context() as monkeypatch, closing(LocalBackend(settings, ["auto"])) as backend:
        monkeypatch.setattr(bundle_watcher, "POLL_INTERVAL_SECONDS", 0.05)
        backend.start_watcher(scan_documents=list)
        yield backend


def can_score(backend, bundle_info):
    scores = backend.score(bundle_info, ["sgr"], Context("lamp"), CANDIDATES, time.monotonic() + 60)
    return len(scores["sgr"]) == len(CANDIDATES)


def test_watcher_swaps_in_a_new_bundle_without_failing_a_request(backend, settings):
    new_bundle = publish_untrained_bundle(settings)

    def score_and_check_version():
        bundle_info = backend.bundle_info
        assert can_score(backend, bundle_info)
        return bundle_info.version == new_bundle.version

    wait_until(score_and_check_version)


def test_watcher_keeps_the_previous_bundle_loaded_after_a_swap(backend, settings):
    previous_version = backend.bundle_info.version
    new_bundle = publish_untrained_bundle(settings)
    wait_until(lambda: backend.bundle_info.version == new_bundle.version)
    assert can_score(backend, backend.get_bundle_info(previous_version))


def test_watcher_keeps_the_active_bundle_if_the_new_one_is_damaged(backend, settings, caplog):
    active_version = backend.bundle_info.version
    damaged_bundle = publish_untrained_bundle(settings, name="corrupt")
    (damaged_bundle.adapter_directory / "adapter_model.safetensors").write_bytes(b"truncated")

    # `BundleStore.activate` would reject the damaged bundle.
    (DataDirectory(settings.data).bundles_directory / "CURRENT").write_text(damaged_bundle.version)
    wait_until(lambda: "damaged" in caplog.text)

    assert backend.bundle_info.version == active_version
    assert can_score(backend, backend.bundle_info)


def test_watcher_keeps_the_active_bundle_if_a_required_model_fails_to_load(backend, settings, caplog):
    active_version = backend.bundle_info.version
    new_bundle = publish_untrained_bundle(settings, name="without-models")
    manifest = new_bundle.manifest.model_copy(update={"models": []})
    (new_bundle.directory / "manifest.json").write_text(manifest.model_dump_json())

    open_bundle_store(settings).activate(new_bundle.version)
    wait_until(lambda: "Searching without the new bundle" in caplog.text)

    assert backend.bundle_info.version == active_version


def test_get_bundle_info_rejects_a_version_that_is_not_loaded(backend):
    with pytest.raises(UnavailableError, match="not loaded"):
        backend.get_bundle_info("unknown")


def test_watcher_retries_after_an_unexpected_error(backend, settings, monkeypatch, caplog):
    def raise_out_of_memory(*arguments):
        raise RuntimeError("out of memory")

    monkeypatch.setattr(bundle_watcher, "RETRY_INTERVAL_SECONDS", 0.05)
    with monkeypatch.context() as failure:
        failure.setattr(bundle_watcher, "LoadedBundle", raise_out_of_memory)
        new_bundle = publish_untrained_bundle(settings)
        wait_until(lambda: "retrying" in caplog.text)

    wait_until(lambda: backend.bundle_info.version == new_bundle.version)
    assert can_score(backend, backend.bundle_info)
