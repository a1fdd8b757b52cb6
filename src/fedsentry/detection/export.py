"""A model as an ONNX graph, from raw cells to probabilities."""

import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from fedsentry.detection.fit import protocol_spellings
from fedsentry.errors import FedsentryError, listing
from fedsentry.features.encoder import ABSENT, Encoder, Feature
from fedsentry.features.grid import LARGEST
from fedsentry.features.whitening import BLOCK
from fedsentry.models import Shape, Weights
from fedsentry.runs.model_file import Card
from fedsentry.traffic.cells import keeps_case, spellings_of

# The first with regular expressions.
_OPSET = 20
_IR_VERSION = 9


class _Graph:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.nodes: list[Any] = []
        self.constants: list[TensorProto] = []

    def __call__(self, op: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Add a node and name its output. An input that is no name becomes a constant."""
        names = [each if isinstance(each, str) else self._constant(np.asarray(each)) for each in inputs]
        name = name or f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, ["", name] if op == "GRU" else [name], **attributes))
        return name

    def outputs(self, op: str, value: str, count: int) -> list[str]:
        """Add a node with one input, and name its first `count` outputs."""
        names = [f"{op}{len(self.nodes)}.{n}" for n in range(count)]
        self.nodes.append(helper.make_node(op, [value], names))
        return names

    def affine(self, layer: str, x: str) -> str:
        return self("Gemm", x, self.weights[f"{layer}.weight"], self.weights[f"{layer}.bias"])

    def _constant(self, array: np.ndarray) -> str:
        kind = {"f": np.float32, "i": np.int64, "b": np.bool_}[array.dtype.kind]
        self.constants.append(numpy_helper.from_array(array.astype(kind), f"constant{len(self.constants)}"))
        return self.constants[-1].name


def onnx_bytes(card: Card, weights: Weights) -> bytes:
    if card.model not in _NETWORKS:
        raise FedsentryError(
            f"Only the models {listing(_NETWORKS)} can be exported, and this is {card.model}."
        )
    g, encoder, rows = _Graph(weights), card.encoder, ["rows", card.window] if card.window > 1 else ["rows"]
    x = g("Reshape", _encoded(g, encoder), [-1, card.window, encoder.width])
    g("Softmax", _NETWORKS[card.model](g, x, card.shape), name="probabilities")
    outputs = [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["rows", len(card.classes)])]
    if card.benign:
        g("Sub", 1.0, g("MatMul", "probabilities", np.array(card.is_benign, float)), name="score")
        outputs.append(helper.make_tensor_value_info("score", TensorProto.FLOAT, ["rows"]))
    columns = {
        "numbers": [each.column for each in encoder.numeric],
        "words": [each.column for each in encoder.worded],
    }
    inputs = [
        helper.make_tensor_value_info(name, kind, [*rows, len(columns[name])])
        for name, kind in (("numbers", TensorProto.FLOAT), ("words", TensorProto.STRING))
        if columns[name]
    ]
    model = helper.make_model(
        helper.make_graph(g.nodes, "fedsentry", inputs, outputs, g.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="fedsentry",
    )
    about = columns | card.model_dump(include={"classes", "benign", "threshold", "active_timeout"})
    helper.set_model_props(model, {name: json.dumps(value) for name, value in about.items()})
    content: bytes = model.SerializeToString()
    return content


def _encoded(g: _Graph, encoder: Encoder) -> str:
    """`Encoder.pack`, then `expand`."""
    parts = []
    if encoder.encoding == "bins" and encoder.numeric:
        parts.append(g("Where", g("IsNaN", "numbers"), ABSENT, g("Clip", "numbers", -LARGEST, LARGEST)))
    elif encoder.numeric:
        mean, deviation = np.array([each.moments for each in encoder.numeric]).T
        scaled = g("Clip", g("Div", g("Sub", "numbers", mean), deviation), -encoder.bound, encoder.bound)
        parts.append(g("Where", g("Or", g("IsNaN", "numbers"), g("IsInf", "numbers")), 0.0, scaled))
    parts += [_codes(g, g("Gather", "words", [n], axis=-1), each) for n, each in enumerate(encoder.worded)]
    packed = g("Concat", *parts, axis=-1)
    if (inputs := encoder.inputs) is None:
        return packed
    values = g("Gather", packed, inputs.source, axis=-1)
    ramps = g(
        "Min", g("Max", g("Mul", g("Sub", values, inputs.start), inputs.scale), inputs.low), inputs.high
    )
    matches = g("Cast", g("Equal", values, inputs.start), to=TensorProto.FLOAT)
    x = g("Sub", g("Where", inputs.match, matches, ramps), inputs.centre)
    return (
        x if inputs.mix is None else g("MatMul", g("Reshape", x, [-1, len(inputs.mix), 1, BLOCK]), inputs.mix)
    )


def _codes(g: _Graph, cells: str, feature: Feature) -> str:
    """Each cell's place among the feature's words, or -1. Only the distinct cells are matched."""
    distinct, _, places = g.outputs("Unique", cells, count=3)
    codes = g("Expand", -1.0, g("Shape", distinct))
    for code, word in enumerate(feature.words):
        codes = g("Where", g("RegexFullMatch", distinct, pattern=_pattern(feature, word)), float(code), codes)
    return g("Reshape", g("Gather", codes, places), g("Shape", cells))


def _pattern(feature: Feature, word: str) -> str:
    """Matches the spellings that `detect` reads as `word`, in RE2's syntax."""
    numbers = [number for number, name in protocol_spellings(feature).items() if name == word]
    spellings = [_literal(each) for each in spellings_of(feature.column, word)]
    if word.isdecimal():
        numbers.append(word)
        spellings.append(f"0x0*{int(word):x}")
    spellings += [rf"0*{number}(\.0*)?" for number in numbers]
    flags = "" if keeps_case(feature.column) else "(?i)"
    return rf"{flags}[\s\pZ]*({'|'.join(spellings)})[\s\pZ]*"


def _literal(text: str) -> str:
    return "".join(rf"\x{{{ord(each):x}}}" for each in text)


def _gru(g: _Graph, x: str, shape: Shape) -> str:
    def stacked(part: str, *size: int) -> np.ndarray:
        """In ONNX's order of gates. At window 1 the model has no weights that would do nothing."""
        found = [g.weights.get(f"{gate}.{part}", np.zeros(size)).T for gate in ("update", "reset", "new")]
        return np.concatenate(found)[None]

    hidden = shape.hidden
    w, u = stacked("weight", shape.inputs, hidden), stacked("recurrent", hidden, hidden)
    b = np.pad(stacked("bias", hidden), ((0, 0), (0, 3 * hidden)))
    last = g("GRU", g("Transpose", x, perm=[1, 0, 2]), w, u, b, hidden_size=hidden, linear_before_reset=1)
    return g.affine("head", g("Squeeze", last, [0]))


def _mlp(g: _Graph, x: str, shape: Shape) -> str:
    return g.affine("head", g("Relu", g.affine("second", g("Relu", g.affine("first", g("Flatten", x))))))


def _linear(g: _Graph, x: str, shape: Shape) -> str:
    return g.affine("head", g("Flatten", x))


def _cnn(g: _Graph, x: str, shape: Shape) -> str:
    side = math.isqrt(shape.inputs)
    x, tiles = g("Reshape", x, [-1, 1, side, side]), side // 4 - 1
    for layer in ("first", "second"):
        weight, bias = g.weights[f"{layer}.weight"], g.weights[f"{layer}.bias"]
        x = g("Relu", g("Conv", x, weight.reshape(3, 3, -1, len(bias)).transpose(3, 2, 0, 1), bias))
    pooled = g("Reshape", g("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), [0, 0, tiles, 2, tiles, 2])
    flat = g("Flatten", g("Transpose", pooled, perm=[0, 3, 5, 2, 4, 1]))
    return g.affine("head", g("Relu", g.affine("hidden", flat)))


_NETWORKS: dict[str, Callable[[_Graph, str, Shape], str]] = {
    "gru": _gru,
    "mlp": _mlp,
    "linear": _linear,
    "cnn": _cnn,
}
