"""A bundle is a versioned directory with a manifest and the models' weights. `CURRENT` names the active one."""

import hashlib
import re
import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from trailrank.core.atomic_files import replace_durably, write_atomically
from trailrank.core.errors import InputError, UnavailableError
from trailrank.core.serialization import USE_ALIASES
from trailrank.core.timestamps import get_current_time_ms
from trailrank.models.fusion.cascade import Cascade, SelectionResult
from trailrank.models.sgr.config import SgrConfig, TrainingState, describe_training
from trailrank.models.specs import ModelSpec

FORMAT = 1
ADAPTER_DIRECTORY = "sgr"
MANIFEST_FILE = "manifest.json"
ACTIVE_VERSION_FILE = "CURRENT"
SUMMARY_FEATURE_COUNT = 5

_CHECKSUMMED_PATTERNS = ("*.txt", "*.safetensors", "*/adapter_*")
_GENERATED_VERSION = re.compile(r"\d{8}T\d{6}-[0-9a-f]{4}")


class Manifest(BaseModel):
    """What a bundle holds and how it was trained. Times are milliseconds since 1970."""

    model_config = USE_ALIASES

    format: int = FORMAT
    models: list[str]
    """The names of the models that were trained."""
    llm: str
    encoder: str
    cross_encoder: str
    common_words: list[str] = []
    feature_names: tuple[str, ...] | None = None
    """The first-stage models' input columns, in order. A manifest without them has format 1's original columns."""
    feature_importance: dict[str, float] = {}
    """Each feature's fraction of LambdaMART's split gain, highest first."""
    cascades: dict[str, Cascade]
    """The fusion weights of each ranker."""
    selection_results: Annotated[dict[str, SelectionResult], Field(alias="verdicts")] = {}
    searches: int = 0
    """The number of searches that the first-stage models were trained on."""
    sgr_config: Annotated[SgrConfig, Field(alias="recipe")]
    training_state: Annotated[TrainingState | None, Field(alias="record")] = None
    continued_from: str | None = None
    origin: int = Field(default_factory=get_current_time_ms)
    """When training began from scratch. A bundle that continues another inherits its origin."""
    trained_until: int
    """The time of the last training search."""
    seen_until: int
    """The time of the last training or validation search. Only later searches can evaluate the bundle."""
    checksums: dict[str, str] = {}


@dataclass(frozen=True)
class Bundle:
    directory: Path
    manifest: Manifest

    @property
    def version(self) -> str:
        return self.directory.name

    @property
    def adapter_directory(self) -> Path:
        return self.directory / ADAPTER_DIRECTORY

    @property
    def summary(self) -> str:
        """The report that `train` prints."""
        manifest = self.manifest
        lines = [f"Bundle {self.version}"]
        if manifest.searches:
            lines.append(f"The first stage was trained on {manifest.searches} searches.")
        if manifest.feature_importance:
            lines.append("LambdaMART's most important features, by their fraction of the split gain:")
            top_features = islice(manifest.feature_importance.items(), SUMMARY_FEATURE_COUNT)
            lines += [f"  {fraction:6.1%}  {name}" for name, fraction in top_features]
        if manifest.training_state:
            lines += describe_training(manifest.sgr_config, manifest.training_state)
        lines.append("Each model's gain in the log-likelihood of a validation click, with its standard error:")
        lines += [f"  {name:9}{result}" for name, result in manifest.selection_results.items()]
        return "\n".join(lines)

    def find_weights_path(self, spec: ModelSpec) -> Path | None:
        """Return the path of the model's weights, or `None` if this bundle has none for it."""
        if spec.weights_file is None or spec.name not in self.manifest.models:
            return None
        return self.directory / spec.weights_file


class BundleStore:
    """The bundles in one directory. A version is either generated from the time, or a name that a user gave."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._active_version_file = directory / ACTIVE_VERSION_FILE

    def get_active_version(self) -> str | None:
        if not self._active_version_file.exists():
            return None
        return self._active_version_file.read_text().strip()

    def open_bundle(self, version: str) -> Bundle:
        """Raises `UnavailableError` if the bundle is missing, damaged or in a newer format."""
        if not self.has_bundle(version):
            raise UnavailableError(f"There is no bundle {version} in {self._directory}.")
        manifest = self._read_manifest(version)
        if manifest is None:
            raise UnavailableError(f"The bundle {version} has no readable manifest; train again.")
        if manifest.format != FORMAT:
            raise UnavailableError(f"The bundle {version} is in format {manifest.format}; upgrade trailrank.")
        if manifest.checksums != _compute_checksums(self._directory / version):
            raise UnavailableError(f"The bundle {version} is damaged: its files differ from its manifest; train again.")
        return Bundle(self._directory / version, manifest)

    def check_name_available(self, name: str) -> None:
        if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII) or name.upper() == ACTIVE_VERSION_FILE:
            raise InputError(f"{name!r} cannot name a bundle; use up to 64 letters, digits, dots and hyphens.")
        if self.has_bundle(name):
            raise InputError(
                f"There already is a bundle {name}; choose another name, or delete {self._directory / name}."
            )

    def has_bundle(self, version: str) -> bool:
        return version in self.list_versions()

    def list_versions(self) -> list[str]:
        """Return the generated versions, earliest first, followed by the named ones."""
        versions = [directory.name for directory in self._directory.glob("*/")]
        return sorted(versions, key=lambda version: (not _is_generated(version), version))

    def list_origins(self) -> list[int]:
        """Return `Manifest.origin` of every bundle whose manifest is readable."""
        manifests = [self._read_manifest(version) for version in self.list_versions()]
        return [manifest.origin for manifest in manifests if manifest]

    def get_previous_version(self) -> str:
        """Return the generated version before the active one, or the latest if the active one is not generated."""
        versions = [version for version in self.list_versions() if _is_generated(version)]
        active_version = self.get_active_version()
        if active_version in versions:
            versions = versions[: versions.index(active_version)]
        if not versions:
            raise InputError("There is no earlier bundle to go back to; `trailrank models list` shows them all.")
        return versions[-1]

    def publish(self, staging_directory: Path, manifest: Manifest, name: str | None = None) -> Bundle:
        """Move `staging_directory`, which holds the weights, into the store. Without a `name`, also activate it."""
        self._directory.mkdir(parents=True, exist_ok=True)
        version = name or generate_version()
        manifest = manifest.model_copy(update={"checksums": _compute_checksums(staging_directory)})
        (staging_directory / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=2), "utf-8")
        replace_durably(staging_directory, self._directory / version)
        if not name:
            self.activate(version)
        return Bundle(self._directory / version, manifest)

    def promote(self, name: str) -> str:
        """Give the bundle `name` a generated version, activate it, and return that version."""
        version = generate_version()
        (self._directory / name).rename(self._directory / version)
        self.activate(version)
        return version

    def activate(self, version: str) -> None:
        """Make `version` the bundle that servers load, after checking that it is intact."""
        self.open_bundle(version)
        with write_atomically(self._active_version_file) as temp_path:
            temp_path.write_text(version)

    def remove(self, *versions: str) -> None:
        if self.get_active_version() in versions:
            self._active_version_file.unlink()
        for version in versions:
            if self.has_bundle(version):
                shutil.rmtree(self._directory / version)

    def _read_manifest(self, version: str) -> Manifest | None:
        try:
            return Manifest.model_validate_json((self._directory / version / MANIFEST_FILE).read_bytes())
        except OSError, ValidationError:
            return None


def generate_version() -> str:
    """Return a version string that sorts by the current time."""
    current_time = datetime.now(UTC)
    return f"{current_time:%Y%m%dT%H%M%S}-{current_time.microsecond >> 4:04x}"


def _is_generated(version: str) -> bool:
    return _GENERATED_VERSION.fullmatch(version) is not None


def _compute_checksums(directory: Path) -> dict[str, str]:
    paths = sorted(path for pattern in _CHECKSUMMED_PATTERNS for path in directory.glob(pattern))
    return {path.relative_to(directory).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}
