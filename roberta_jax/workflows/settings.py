"""List the presets, or one's settings."""

from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.runs.config import ConfigSource, preset_names, resolve_settings
from roberta_jax.runs.overrides import Overrides


def settings(
    config: ConfigSource | None = None, *, overrides: Overrides | None = None
) -> dict[str, Any]:
    """Every key with its value; None where a run chooses it. Without a config, the `presets`."""
    if config is not None:
        return dict(resolve_settings(config, overrides).values)
    if overrides:
        raise InputError("Name the preset that these settings change.")
    return {"presets": preset_names()}
