"""Trace an export into an ONNX graph, with the definitions of the libraries that load it."""

import ast
import contextlib
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import onnx
import torch
import transformers

from roberta_jax.inference.onnx_heads import Signature

# The first with GELU as one operator. ONNX Runtime reads it from version 1.17.
OPSET = 20
# PyTorch takes a size of 1, or two equal sizes, for a fact about every input.
_TRACED_SIZES = {"batch": 2, "choices": 3, "length": 7}


def trace(folder: str, signature: Signature) -> onnx.ModelProto:
    axes = signature.input_axes
    shapes = ([_TRACED_SIZES[axis] for axis in own] for own in axes.values())
    inputs = [torch.ones(shape, dtype=torch.int64) for shape in shapes]
    sizes = tuple(dict(enumerate(own)) for own in axes.values())
    with _quietly():
        kind = _Embedder if signature.head.text_vectors else _Transformer
        program = torch.onnx.export(
            kind(folder, signature).eval(),
            tuple(inputs),
            input_names=[*axes],
            output_names=[*signature.outputs],
            dynamic_shapes=(sizes,),
            opset_version=OPSET,
            verbose=False,
        )
    model = program.model_proto
    # Knowing the shapes, ONNX Runtime fuses each norm with its sum into a far slower kernel.
    model.graph.ClearField("value_info")
    _name_by_module(model.graph)
    _forget_source_lines(model.graph)
    return model


class _Transformer(torch.nn.Module):
    def __init__(self, folder: str, signature: Signature) -> None:
        super().__init__()
        name = signature.head.transformers_class or ""
        loader = getattr(transformers, f"AutoModel{name}")
        self.model = loader.from_pretrained(folder, attn_implementation="eager")
        self.signature = signature

    def forward(self, *inputs: torch.Tensor) -> Any:
        results = self.model(**dict(zip(self.signature.input_axes, inputs, strict=True)))
        return tuple(results[name] for name in self.signature.outputs)


class _Embedder(torch.nn.Module):
    """Gives the tokens' vectors, which other libraries pool, and the text's finished one."""

    def __init__(self, folder: str, signature: Signature) -> None:
        from sentence_transformers import SentenceTransformer

        super().__init__()
        eager = {"attn_implementation": "eager"}
        whole = SentenceTransformer(folder, device="cpu", model_kwargs=eager)
        self.model, self.after = whole[0].auto_model, torch.nn.Sequential(*[*whole][1:])
        self.dimensions, self.signature = whole.truncate_dim, signature

    def forward(self, *inputs: torch.Tensor) -> Any:
        given = dict(zip(self.signature.input_axes, inputs, strict=True))
        prompt_length = given.pop("prompt_length", None)
        hidden, mask = self.model(**given).last_hidden_state, given["attention_mask"]
        features = {"token_embeddings": hidden, "attention_mask": mask}
        if prompt_length is not None:
            # The library takes one length for a whole batch, which the graph would keep for good.
            pooled = mask * (torch.arange(mask.shape[1]) >= prompt_length[:, None])
            self.after[0]._exclude_prompt_from_mask = lambda *_: pooled
            features["prompt_length"] = 1
        features = self.after(features)
        return hidden, features["sentence_embedding"][:, : self.dimensions]


def _name_by_module(graph: onnx.GraphProto) -> None:
    for node in graph.node:
        notes = {note.key: note.value for note in node.metadata_props}
        *modules, _ = ast.literal_eval(notes.get("pkg.torch.onnx.name_scopes", "['']"))
        node.name = "/".join([*modules[-1:], node.name])


def _forget_source_lines(graph: onnx.GraphProto) -> None:
    """They name the folders of the machine that traced it."""
    for part in (graph, *graph.node, *graph.input, *graph.output):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The libraries' remarks are about their own code. A fault shows when the file is checked."""
    loggers = [*map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir", "transformers"))]
    levels = [logger.level for logger in loggers]
    had_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        if had_bars:
            transformers.logging.enable_progress_bar()
