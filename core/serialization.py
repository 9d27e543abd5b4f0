"""Pydantic configuration for fields whose stored or transmitted name differs from their Python name."""

from pydantic import ConfigDict

USE_ALIASES = ConfigDict(validate_by_name=True, serialize_by_alias=True)
"""Write JSON with each field's alias, and accept both the alias and the Python name."""
