"""A command's settings. They never change: `overridden` and `derived` return new ones."""

import dataclasses
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self, TypeVar

from roberta_jax.runs.overrides import Overrides, with_overrides

Section = TypeVar("Section")


@dataclasses.dataclass(frozen=True)
class TrainSettings:
    steps: int | None
    epochs: float | None
    batch_size: int
    micro_batch_size: int | None
    precision: str
    log_every: int
    eval_every: int | None
    checkpoint_every: int
    checkpoint_minutes: float
    keep_last: int
    keep_every: int
    profile_steps: tuple[str, ...]
    best_margin: float = 0.0


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    """How it is trained. A new model's size is read by `new_architecture`."""

    dropout: float
    attention_dropout: float
    remat: bool
    fused_attention: bool
    dropout_in_head: bool = True


@dataclasses.dataclass(frozen=True)
class MeshSettings:
    fsdp: int
    tensor: int


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """The keys that the shared code reads. All others are the task's."""

    max_length: int
    pack: bool = True
    dev_share: float | None = None


@dataclasses.dataclass(frozen=True)
class Settings:
    values: Mapping[str, Any]  # By dotted key, as a run stores them.
    types: Mapping[str, type]
    defaults: Mapping[str, Any]  # The preset's values.
    given: tuple[str, ...] = ()  # The keys that the user set, in a file or as overrides.
    task_class: type | None = None  # The user's own.
    own_keys: tuple[str, ...] = ()  # Those that it brings. No preset's rules apply to them.

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", MappingProxyType(dict(sorted(self.values.items()))))

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def overridden(self, overrides: Overrides) -> Self:
        """With values that the user gave."""
        given = tuple(dict.fromkeys([*self.given, *overrides]))
        return dataclasses.replace(self.derived(overrides), given=given)

    def derived(self, values: Mapping[str, Any]) -> Self:
        """With values that follow from the model, the data or a stored run."""
        return dataclasses.replace(self, values=with_overrides(self.values, self.types, values))

    def section(self, name: str) -> dict[str, Any]:
        """Such as `optimizer`, for the class that has its keys as fields."""
        split = ((*key.partition(".")[::2], value) for key, value in self.values.items())
        return {key: value for section, key, value in split if section == name}

    @property
    def task(self) -> str:
        return self["task"]

    @property
    def seed(self) -> int:
        return self["seed"]

    @property
    def train(self) -> TrainSettings:
        return self._typed("train", TrainSettings)

    @property
    def model(self) -> ModelSettings:
        return self._typed("model", ModelSettings)

    @property
    def mesh(self) -> MeshSettings:
        return self._typed("mesh", MeshSettings)

    @property
    def data(self) -> DataSettings:
        return self._typed("data", DataSettings)

    def _typed(self, name: str, kind: type[Section]) -> Section:
        fields = kind.__annotations__
        return kind(**{key: value for key, value in self.section(name).items() if key in fields})
