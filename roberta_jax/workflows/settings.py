"""List the presets, or one's settings."""

from typing import Any

from roberta_jax.configs.meanings import MEANINGS, OWN_KEY
from roberta_jax.errors import InputError
from roberta_jax.runs.config import ConfigSource, preset_names, resolve_settings
from roberta_jax.runs.overrides import Overrides
from roberta_jax.runs.stage_settings import stage_settings


def settings(
    config: ConfigSource | None = None,
    *,
    overrides: Overrides | None = None,
    meanings: bool = False,
) -> dict[str, Any]:
    """Every key with its value; None where a run chooses it. Without a config, the `presets`.

    With `meanings`, each key has a dictionary of its `value` and its `meaning`.
    """
    if config is None:
        if overrides:
            raise InputError("Name the preset that these settings change.")
        if meanings:
            raise InputError("Name the preset whose keys you want explained.")
        return {"presets": preset_names()}
    resolved = resolve_settings(config, overrides)
    values = dict(resolved.values)
    if stages := stage_settings(resolved):
        values["stages"] = {
            name: {key: own[key] for key in resolved.stages[name]} for name, own in stages.items()
        }
    if not meanings:
        return values
    # A user's key may share its name with a key of another preset.
    known = MEANINGS | dict.fromkeys(resolved.own_keys, OWN_KEY)
    return {key: {"value": value, "meaning": known[key]} for key, value in values.items()}
