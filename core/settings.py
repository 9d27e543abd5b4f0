"""Settings. Flags take precedence over `TRAILRANK_*` environment variables, and those over `trailrank.toml`."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, FilePath, SecretStr, ValidationError
from pydantic_settings import (
    BaseSettings,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
    TomlConfigSettingsSource,
)

from trailrank.core.errors import InputError
from trailrank.core.experiments import Experiment
from trailrank.core.records import ExpansionStrategy


def _split_on_commas(value: object) -> object:
    if not isinstance(value, str):
        return value
    return [item.strip() for item in value.split(",") if item.strip()]


StringList = Annotated[list[str], NoDecode, BeforeValidator(_split_on_commas)]
"""An array in the TOML file, and a comma-delimited string in an environment variable."""

Precision = Literal["auto", "bf16", "fp32"]


@dataclass(frozen=True)
class ModelSettings:
    """The settings that `models/` receives. They hold no store's URL or password."""

    llm: str
    encoder: str
    cross_encoder: str
    device: str
    precision: Precision
    rerank_depth: int | None
    prefix_cache_mb: int


class Settings(BaseSettings):
    """Each field name is public, as a TOML key and as an environment variable."""

    model_config = SettingsConfigDict(
        env_prefix="TRAILRANK_", env_ignore_empty=True, toml_file="trailrank.toml", frozen=True
    )

    # Stores, servers and credentials. A component without a URL runs in this process.
    data: Path = Path("trailrank-data")
    graph_url: str | None = None
    graph_user: str = "neo4j"
    graph_password: SecretStr | None = None
    index_url: str | None = None
    index_name: str = "trailrank"
    index_api_key: SecretStr | None = None
    index_ca: FilePath | None = None
    id_field: str = "_id"
    title_field: str = "title"
    body_fields: StringList = ["body"]
    query_template: FilePath | None = None
    model_url: str | None = None
    search_key: SecretStr | None = None
    admin_key: SecretStr | None = None

    # Ingestion and search.
    timezone: ZoneInfo = ZoneInfo("UTC")
    session_gap_minutes: int = Field(default=30, ge=1, le=1440)
    retention_days: int | None = Field(default=None, ge=1)
    rebuild_days: int = Field(default=30, ge=0)
    deadline_ms: int = Field(default=500, ge=1)
    expand: bool | ExpansionStrategy = False
    expansion_blocklist: StringList = []
    extract_facts: bool = False
    spacy_model: str = "en_core_web_sm"
    log_queries: bool = False
    experiment: Experiment | None = None

    # Models.
    llm: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    llm_depth: int | None = Field(default=None, ge=2, le=200)
    prefix_cache_mb: int = Field(default=256, ge=0)
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    cross_encoder: str = "cross-encoder/ms-marco-MiniLM-L6-v2"
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    precision: Precision = "auto"

    @property
    def has_keys(self) -> bool:
        """Whether requests must carry an API key."""
        return bool(self.search_key or self.admin_key)

    @property
    def session_gap_ms(self) -> int:
        return self.session_gap_minutes * 60_000

    @property
    def models(self) -> ModelSettings:
        return ModelSettings(
            llm=self.llm,
            encoder=self.encoder,
            cross_encoder=self.cross_encoder,
            device=self.device,
            precision=self.precision,
            rerank_depth=self.llm_depth,
            prefix_cache_mb=self.prefix_cache_mb,
        )

    @property
    def has_embedded_stores(self) -> bool:
        """Whether the graph or the index is in the data directory instead of on a server."""
        return not (self.graph_url and self.index_url)

    def copy_without_servers(self) -> Self:
        """Return a copy in which the graph, the index and the models all run in this process."""
        return self.model_copy(update={"graph_url": None, "index_url": None, "model_url": None})

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, TomlConfigSettingsSource(settings_cls)


def load_settings(**flags: Any) -> Settings:
    """Return the settings, overridden by the `flags` that are not `None`. Raises `InputError` for an invalid value."""
    overrides = {name: value for name, value in flags.items() if value is not None}
    try:
        return Settings(**overrides)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"trailrank.toml is not valid TOML: {error}.") from None
    except SettingsError as error:
        raise InputError(f"A TRAILRANK_ variable is not valid JSON: {error}.") from None
    except ValidationError as error:
        first_error = error.errors()[0]
        setting_name = ".".join(map(str, first_error["loc"]))
        # The value is omitted because it may be a password.
        raise InputError(f"The setting {setting_name} is invalid: {first_error['msg']}.") from None
