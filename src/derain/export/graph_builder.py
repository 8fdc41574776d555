"""Build an ONNX graph from nested calls."""

from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor


class GraphBuilder:
    """Accumulates the `nodes` and `initializers` of a graph."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def add(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add a node, whose inputs are names or constants, and return its output's name."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = output or f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def add_shuffle(self, features: str, factor: int, channels: int, shape: str) -> str:
        """Pixel-shuffle N x H x W x C features whose channels are in `order_by_position`, to `shape`."""
        squares = self.add("Reshape", features, [0, 0, 0, factor, factor * channels])
        return self.add("Reshape", self.add("Transpose", squares, perm=[0, 1, 3, 2, 4]), shape)

    def _add_constant(self, values: Any) -> str:
        name = f"constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(values), name))
        return name


def order_by_position(channels: int, factor: int) -> Tensor:
    """Return the channels that a pixel shuffle sends to each position in its block."""
    return torch.arange(channels * factor**2).view(channels, -1).T
