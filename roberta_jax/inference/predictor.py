"""The one place where stored models become something that answers."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import Any

import jax

from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.devices.accelerators import find_devices
from roberta_jax.devices.cluster import on_every_host
from roberta_jax.errors import InputError
from roberta_jax.inference.ensemble import EnsembleRunner, Models, as_ensemble, open_models
from roberta_jax.inference.onnx_choice import check_weights_are_those_opened, onnx_for
from roberta_jax.inference.onnx_heads import Run, signature_of
from roberta_jax.inference.onnx_runner import OnnxRunner
from roberta_jax.inference.settings import (
    as_asked,
    inference_settings,
    settings_as,
    with_inference_overrides,
)
from roberta_jax.model.blueprint import Parameters, with_layers_apart
from roberta_jax.model.heads.masked_lm import MaskedLM
from roberta_jax.runs.config import ConfigSource, task_option
from roberta_jax.runs.configured import own_head, task_for
from roberta_jax.runs.overrides import Overrides
from roberta_jax.runs.runtime import Runtime, check_length, make_runtime
from roberta_jax.runs.settings import Settings
from roberta_jax.tasks.prediction import PredictionRunner, PredictionTask
from roberta_jax.tasks.scoring import score_examples
from roberta_jax.tasks.supervised import Supervised, default_length
from roberta_jax.tasks.task import Task
from roberta_jax.training.protocols import Evaluation

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Predictor:
    """An ensemble's `others` read their inputs with the first model's settings.

    Each part is made on first use, so that a mistake shows before any weights are read.
    """

    model: StoredModel
    settings: Settings
    others: Sequence[StoredModel] = ()
    # Another predictor of the same encoder, whose arrays on the devices serve here too.
    sharing: "Predictor | None" = None
    given_graph: Run | None = None  # On trial, in place of the folder's own.

    @classmethod
    def open(
        cls,
        models: Models,
        task: ConfigSource | None,
        overrides: Overrides | None,
        int8: bool = False,
    ) -> "Predictor":
        named = None if task is None else task_option(task)
        head = own_head(named) if named else None
        find_devices()  # JAX's own error for a missing accelerator names no cause.
        asked = on_every_host(
            "opening the model", lambda: [as_asked(x, named) for x in open_models(models, head)]
        )
        first, *others = as_ensemble([model for model, _ in asked])
        opened = cls(first, inference_settings(first, asked[0][1], overrides or {}), others)
        return opened.in_int8() if int8 else opened

    def in_int8(self) -> "Predictor":
        if self.model.is_int8:
            return self
        first, *others = (dataclasses.replace(x, is_int8=True) for x in (self.model, *self.others))
        return Predictor(first, self.settings, others)

    def overridden(self, overrides: Overrides | None) -> "Predictor":
        if not overrides:
            return self
        return Predictor(
            self.model, with_inference_overrides(self.settings, overrides), self.others
        )

    def embedding(self) -> "Predictor":
        """The same models with the task `embed`."""
        if self.model.gives_vectors:
            return self
        first, *others = (x.for_vectors(x.read_pooling()) for x in (self.model, *self.others))
        return Predictor(first, settings_as("embed", first, self.settings), others, sharing=self)

    def reranking(self) -> "Predictor":
        """The same models with the task `rerank`."""
        first, *others = (x.for_reranking() for x in (self.model, *self.others))
        if first is self.model:
            return self
        return Predictor(first, settings_as("rerank", first, self.settings), others, sharing=self)

    def ranking(self) -> "Predictor":
        """The same models in the way that they best order texts for a query."""
        if self.model.can_rerank:
            return self.reranking()
        embedder = self.embedding()
        if not self.model.read_pooling():
            logger.warning(f"{self.model.name} was not trained for vectors, so it may rank badly.")
        return embedder

    @functools.cached_property
    def task(self) -> Task:
        """With the model's own head and, unless another is asked for, its trained length."""
        settings, model = self.settings, self.model
        task = task_for(settings)
        if not settings.is_set("data.max_length"):
            task = task.cut_to(model.trained_length)
        task = task.with_head(model.required_head, model.name)
        for other in self._members:
            same_tokens = other.model.tokenizer.fingerprint == model.tokenizer.fingerprint
            names = f"{other.model.name} and {model.name}"
            task.head.check_ensemble(other.task.head, same_tokens, names)
            for key in set(settings.own_keys).difference(settings.given):
                if other.model.config.get(key) != model.config.get(key):
                    raise InputError(f"{names} differ in {key}. Give the value to use for both.")
        return task

    @functools.cached_property
    def runtime(self) -> Runtime:
        head = self.model.head or MaskedLM()  # A bare encoder still gives hidden states.
        return make_runtime(self.settings, self.model.architecture, head, training=False)

    @functools.cached_property
    def onnx(self) -> Run | None:
        """Runs the model's ONNX file, if that is to answer in place of JAX."""
        return self.given_graph or onnx_for(self.model, self.settings)

    @property
    def parameters(self) -> Parameters:
        """For `runner`."""
        return {} if self.onnx else self.device_parameters

    @functools.cached_property
    def stored_parameters(self) -> Parameters:
        def read() -> Parameters:
            check_weights_are_those_opened(self.model)
            return self.model.parameters

        return on_every_host("reading the model", read)

    @functools.cached_property
    def device_parameters(self) -> Parameters:
        shared = {"encoder": self.sharing.device_parameters["encoder"]} if self.sharing else {}
        own = {name: part for name, part in self.stored_parameters.items() if name not in shared}
        devices = self.runtime.devices
        if self.runtime.capacity.is_cpu and devices.mesh.size == 1:
            return shared | jax.device_put(with_layers_apart(own), devices.sharding())
        return shared | devices.place_parameters(own)

    @functools.cached_property
    def runner(self) -> PredictionRunner:
        task, tokenizer = self.task.predicting(self.model.tokenizer), self.model.tokenizer
        pack, rows = self.settings.data.pack, self.settings.train.batch_size
        if self.onnx:
            own = PredictionRunner(task, tokenizer, self._onnx_runner(self.onnx, task, rows))
        else:
            own = self.runtime.prediction_runner(task, tokenizer, pack, rows)
        if not self.others:
            return own
        others = [(other.runner, other.parameters) for other in self._members]
        return EnsembleRunner(task, tokenizer, own.run_sequences, self.task.head, others)

    def _onnx_runner(self, run: Run, task: PredictionTask, rows: int) -> OnnxRunner:
        architecture, length = self.model.architecture, self.settings.data.max_length
        check_length(length, architecture)
        signature = signature_of(architecture, self.model.required_head)
        return OnnxRunner(run, signature, task.outputs, task.fields, length, rows)

    def score(
        self, examples: Sequence[Any], is_seen: Sequence[bool] | None = None, tunes: bool = False
    ) -> Evaluation:
        assert isinstance(self.task, Supervised)
        return score_examples(self.task, self.runner, self.parameters, examples, is_seen, tunes)

    @functools.cached_property
    def _members(self) -> list["Predictor"]:
        return [Predictor(other, self._settings_for(other)) for other in self.others]

    def _settings_for(self, other: StoredModel) -> Settings:
        """A model with other positions or files than the first reads texts at its own length."""
        settings, architecture = self.settings, other.architecture
        is_fixed = "data.max_length" in settings.given or other.required_head.combines_tokens
        own, first = (
            x.required_head.default_settings.get("data.max_length") for x in (other, self.model)
        )
        is_alike = (own, architecture.max_length) == (first, self.model.architecture.max_length)
        if is_fixed or is_alike:
            return settings
        usual = own or default_length(settings.defaults["data.max_length"], architecture)
        return settings.derived({"data.max_length": other.config.get("data.max_length", usual)})
