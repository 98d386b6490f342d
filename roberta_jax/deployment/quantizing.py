"""Rewrite a graph's products with weights into int8.

Each token is scaled by its own largest value. The usual single scale for a whole batch makes a
text's answer depend on the texts beside it.
"""

import collections
import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from roberta_jax.inference.onnx_heads import Arrays, Run

# Without VNNI, a CPU adds two products of a uint8 and a weight in 16 bits. Up to here they fit.
LARGEST_WEIGHT = 63
LARGEST_VALUE, ZERO = 127, 128
# Keeps the scale of a vector of zeros above zero.
_TINY = np.float32(1e-20)
# The standard's MatMulInteger needs two more passes over each result, which take a fifth longer.
_RUNTIMES_OWN = "com.microsoft"
_IN_A_LAYER = re.compile(r"\.layers?\.\d+\.")
_CONSTANTS = {
    "int8/last_axis": np.array([-1]),
    "int8/step": np.float32(1 / LARGEST_VALUE),
    "int8/zero": np.uint8(ZERO),
}


def products(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Those within the layers. A head's are too small to gain from int8."""
    shapes = {x.name: x.dims for x in model.graph.initializer}
    return [
        node
        for node in model.graph.node
        if node.op_type == "MatMul"
        and len(shapes.get(node.input[1], ())) == 2
        and _IN_A_LAYER.search(node.name)
    ]


def _read_by(nodes: Iterable[onnx.NodeProto]) -> list[str]:
    return [*dict.fromkeys(node.input[0] for node in nodes)]


def showing_inputs(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that also outputs what each of its `products` reads."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for name in _read_by(products(model)):
        copy.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    return copy


def most_harmed_first(model: onnx.ModelProto, run: Run, rows: Iterable[Arrays]) -> list[str]:
    """The results of its `products`, by the share of each that int8's errors would make up.

    `run` is that of `showing_inputs`.
    """
    nodes, weights = products(model), {x.name: x for x in model.graph.initializer}
    names, seen = _read_by(nodes), collections.defaultdict(list)
    for inputs in rows:
        for name, values in zip(names, run(names, inputs), strict=True):
            seen[name].append(values.reshape(-1, values.shape[-1]))

    def harm(node: onnx.NodeProto) -> float:
        x = np.concatenate(seen[node.input[0]])
        matrix = numpy_helper.to_array(weights[node.input[1]])
        rounded = np.multiply(*_in_steps(x, 1, LARGEST_VALUE))
        exact = x @ matrix
        error = rounded @ np.multiply(*_in_steps(matrix, 0, LARGEST_WEIGHT)) - exact
        return float(np.mean(np.square(error).sum(1) / (np.square(exact).sum(1) + _TINY)))

    return [node.output[0] for node in sorted(nodes, key=harm, reverse=True)]


def quantized(model: onnx.ModelProto, results: Collection[str]) -> onnx.ModelProto:
    """A copy in which the word embeddings, and the products with these results, are int8."""
    rewrite = _Rewrite(model.graph)
    for node in model.graph.node:
        if node.output[0] in results:
            rewrite.product(node)
        elif node.op_type == "Gather" and rewrite.reads_words(node):
            rewrite.lookup(node)
        else:
            rewrite.nodes.append(node)
    used, old = {name for node in rewrite.nodes for name in node.input}, model.graph
    weights = [tensor for name, tensor in rewrite.weights.items() if name in used]
    graph = helper.make_graph(rewrite.nodes, old.name, old.input, old.output, weights)
    opsets = [*model.opset_import, helper.make_opsetid(_RUNTIMES_OWN, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version)


class _Rewrite:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights = {x.name: x for x in graph.initializer}
        for name, value in _CONSTANTS.items():
            self.weights[name] = numpy_helper.from_array(np.asarray(value), name)
        self._rounded: dict[str, tuple[str, str]] = {}

    def reads_words(self, node: onnx.NodeProto) -> bool:
        return node.input[0].endswith(("word_embeddings.weight", "tok_embeddings.weight"))

    def product(self, node: onnx.NodeProto) -> None:
        tokens, token_scales = self._tokens(node.input[0])
        weights, weight_scales = self._matrix(node.input[1], 0, LARGEST_WEIGHT)
        operands = tokens, weights, "int8/step", weight_scales, "int8/zero"
        scaled = self._add("MatMulIntegerToFloat", *operands, domain=_RUNTIMES_OWN)
        self._add("Mul", scaled, token_scales, result=node.output[0])

    def lookup(self, node: onnx.NodeProto) -> None:
        table, scales = self._matrix(node.input[0], 1, LARGEST_VALUE)
        rows = self._add("Cast", self._add("Gather", table, node.input[1]), to=TensorProto.FLOAT)
        self._add("Mul", rows, self._add("Gather", scales, node.input[1]), result=node.output[0])

    def _tokens(self, x: str) -> tuple[str, str]:
        """Queries, keys and values share theirs."""
        if x not in self._rounded:
            largest = self._add("ReduceMax", self._add("Abs", x), "int8/last_axis")
            # Whatever the division makes of a token of zeros is multiplied by zero again.
            unit = self._add("Div", x, largest)
            self._rounded[x] = self._add("QuantizeLinear", unit, "int8/step", "int8/zero"), largest
        return self._rounded[x]

    def _matrix(self, name: str, axis: int, largest: int) -> tuple[str, str]:
        steps, scales = _in_steps(numpy_helper.to_array(self.weights[name]), axis, largest)
        scales = scales[0] if axis == 0 else scales
        names = f"{name}/int8", f"{name}/scales"
        for own, array in zip(names, (steps.astype(np.int8), scales), strict=True):
            self.weights[own] = numpy_helper.from_array(array, own)
        return names

    def _add(self, operator: str, *inputs: str, result: str = "", **attributes: Any) -> str:
        result = result or f"int8/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [result], **attributes))
        return result


def _in_steps(x: NDArray, axis: int, largest: int) -> tuple[NDArray, NDArray]:
    """Whole numbers, and the scales by which they give about `x`."""
    scales = np.maximum(np.abs(x).max(axis, keepdims=True), _TINY) / np.float32(largest)
    return np.rint(x / scales), scales
