"""The inputs that every stage of one training run shares."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from trailrank.backend.stores import open_bundle_store
from trailrank.backend.terminal import ProgressCallback
from trailrank.backend.training.config import TrainingConfig
from trailrank.backend.training.run_directory import RunDirectory
from trailrank.core.errors import InputError
from trailrank.core.settings import ModelSettings, Settings
from trailrank.models.bundle import Bundle
from trailrank.models.device import resolve_device
from trailrank.models.distributed import ProcessGroup
from trailrank.models.specs import LLM_RERANKER, ModelSpec

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingRun:
    settings: Settings
    config: TrainingConfig
    base_bundle: Bundle | None
    """The bundle whose LLM adapter this run continues to train."""
    directory: RunDirectory
    group: ProcessGroup
    report_progress: ProgressCallback
    """Does nothing outside the main process."""

    @classmethod
    def from_config(cls, settings: Settings, config: TrainingConfig, report_progress: ProgressCallback) -> Self:
        """Raises `InputError` if `config` conflicts with the stored bundles."""
        device, _ = resolve_device(settings.models)
        group = ProcessGroup(device)
        if config.bundle_name:
            open_bundle_store(settings).check_name_available(config.bundle_name)
        base_bundle = _find_base_bundle(settings, config)
        directory = RunDirectory(settings, config, base_bundle.version if base_bundle else None)
        if not group.is_main_process:
            report_progress = _ignore_progress
        return cls(settings, config, base_bundle, directory, group, report_progress)

    @property
    def model_settings(self) -> ModelSettings:
        """The settings, with the base bundle's LLM if there is one."""
        if self.base_bundle is None:
            return self.settings.models
        return replace(self.settings.models, llm=self.base_bundle.manifest.llm)

    def get_output_path(self, spec: ModelSpec) -> Path:
        assert spec.weights_file is not None
        return self.directory.staging_directory / spec.weights_file


def _find_base_bundle(settings: Settings, config: TrainingConfig) -> Bundle | None:
    if not (config.continue_from_active and config.trains_llm):
        return None
    bundles = open_bundle_store(settings)
    version = bundles.get_active_version()
    bundle = bundles.open_bundle(version) if version else None
    if bundle is None or LLM_RERANKER not in bundle.manifest.models:
        log.info("There is no active adapter to continue from, so training starts from the backbone.")
        return None
    manifest = bundle.manifest
    if manifest.sgr_config.prompt != config.sgr_config.prompt:
        raise InputError(f"The active bundle was trained on another prompt; add --prompt {manifest.sgr_config.prompt}.")
    if "llm" in settings.model_fields_set and settings.llm != manifest.llm:
        raise InputError(f"The active bundle's llm is {manifest.llm}; to train {settings.llm}, omit --continue.")
    return bundle


def _ignore_progress(description: str, fraction: float | None) -> None:
    pass
