"""A/B experiments: the `experiment` setting, and the assignment of visitors to its variants."""

from hashlib import blake2b
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from trailrank.core.records import ExpansionStrategy

ExperimentName = Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")]


class Variant(BaseModel):
    """The search options of one group of visitors. An option that is `None` keeps its value from the settings."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    share: float = Field(default=0, gt=0, le=1, validate_default=False)
    """The fraction of visitors in the variant. It is 0 only for the visitors outside the experiment."""
    ranker: str | None = None
    """The backend checks this name against the model table, which `core` cannot import."""
    expand: bool | ExpansionStrategy | None = None
    llm_depth: int | None = Field(default=None, ge=2, le=200)


class Experiment(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: ExperimentName
    variants: dict[ExperimentName, Variant]

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        shares = [variant.share for variant in self.variants.values()]
        # Rounding tolerates the floating-point error of shares that add up to exactly 1.
        if not all(shares) or round(sum(shares), 9) > 1:
            raise ValueError("every variant needs a share, and the shares may add up to 1 at most")
        return self

    def assign_variant(self, visitor_id: str) -> tuple[str, Variant]:
        """Return the label `EXPERIMENT/VARIANT` and the variant of `visitor_id`.

        The assignment is a hash, so it is the same on every replica; a change to the hash input would reassign
        visitors. If the shares add up to less than 1, the remaining visitors get an empty label and default options.
        """
        digest = blake2b(f"{self.name}\t{visitor_id}".encode(), digest_size=8).digest()
        uniform_value = int.from_bytes(digest) / 2**64
        for variant_name, variant in sorted(self.variants.items()):
            uniform_value -= variant.share
            if uniform_value < 0:
                return f"{self.name}/{variant_name}", variant
        return "", Variant()
