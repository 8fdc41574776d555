"""`RecurrentFusionNet` for the CPU: int8 convolutions, between two loops over bands of rows.

Traced as written, half of the network's time goes to about 100 passes over whole planes, which are limited by
memory bandwidth. A band's planes stay in the cache. In a band, a plane is a matrix with a row for each
position in a cell and a column for each cell.
"""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor

from derain.export.quantization import Activation, Int8Builder
from derain.networks.temporal import (
    CELL_SIZE,
    CHROMA_GAIN,
    FLAG_CHANNELS,
    HEAD_CHANNELS,
    LUMA_GAIN,
    compute_cell_inputs,
)

_AREA, _CHROMA_SIZE = CELL_SIZE**2, CELL_SIZE // 2
_INPUT_SCALE, _INPUT_ZERO_POINT = 1 / 127, 128  # for values in [-1, 1]
# Unlike luma, chroma has no gate. Where a saturated object passes, activations can exceed their calibrated
# range, and the weights' error would be multiplied by a large difference. So those are ignored.
_MAX_CHROMA_TERM = 24 / 255
_RAINY, _DERAINED, _PREVIOUS, _FOLLOWING = range(4)


@torch.no_grad()
def build_temporal_graph(network: Any, lumas: Tensor, chromas: Tensor, has_next: Tensor) -> onnx.ModelProto:
    """Quantize `network`, calibrated on the given inputs. The graph has its signature, for a batch of 1."""
    graph = _BandBuilder(network.size_multiple // CELL_SIZE)
    luma_rows = [graph.add_row_indices([frame], 1, CELL_SIZE) for frame in range(4)]
    chroma_rows = [
        graph.add_row_indices(frames, 2, _CHROMA_SIZE)
        for frames in ([_DERAINED], [_RAINY, _PREVIOUS, _FOLLOWING])
    ]
    bands, *terms = graph.add_loop(graph.add_stem_inputs, [*luma_rows, *chroma_rows])

    signs = torch.ones(network.stem.in_channels, 1, 1)
    signs[_AREA : 7 * _AREA] = -1  # the graph's luma terms are negated, since Relu is faster than Min
    samples = compute_cell_inputs(lumas, chromas, has_next).stem_inputs * signs
    name = graph.add("Reshape", bands, graph.add("Concat", [1], graph.grid_shape, [-1], axis=0))
    inputs = Activation(name, _INPUT_SCALE, _INPUT_ZERO_POINT, samples)
    features = graph.add_conv(inputs, 2 * network.stem.weight * signs, 2 * network.stem.bias)
    features = graph.add_levels(features, network)

    bands = graph.add("Reshape", features.name, graph.add_band_shape([-1], [network.head.in_channels]))
    outputs = graph.add_loop(
        partial(graph.add_head, network.head, features.encoding),
        [bands, luma_rows[_DERAINED], chroma_rows[0], *terms],
    )
    for name, bands, plane_count in zip(("luma", "chroma"), outputs, (1, 2), strict=True):
        planes = graph.add("Transpose", bands, perm=[1, 0, 2, 3, 4]) if plane_count > 1 else bands
        shape = graph.add("Concat", [1, plane_count], graph.add("Shape", f"{name}s", start=2), axis=0)
        graph.add("Reshape", planes, shape, output=name)
    return graph.build_model(
        [_declare("lumas", 4, None, None), _declare("chromas", 8, None, None), _declare("has_next", 1)],
        [_declare("luma", 1, None, None), _declare("chroma", 2, None, None)],
    )


def _declare(name: str, *shape: int | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, *shape])


class _BandBuilder(Int8Builder):
    """Adds operators on bands of `band_height` rows of cells. `grid_shape` is the frame's size in cells."""

    def __init__(self, band_height: int) -> None:
        super().__init__()
        self._band_height, self._name_indices = band_height, count()
        self.grid_shape = self.add("Div", self.add("Shape", "lumas", start=2), [CELL_SIZE])
        self._cell_count = self.add("Mul", self.add("Gather", self.grid_shape, [1]), [band_height])
        # Both have one matrix row for each image row, and the same number of them.
        self._lumas, self._chromas = (self.add("Flatten", name, axis=3) for name in ("lumas", "chromas"))
        flag = self._add_quantization(self.add("Mul", "has_next", np.float32(1 / 4)))
        self._flags = self.add("Expand", flag, self.add_band_shape([FLAG_CHANNELS]))
        self._ones = self.add("Expand", np.float32(1), self.add_band_shape([1]))
        self._planes_shape, self._terms_shape = (
            self.add_band_shape([-1]),
            self.add_band_shape([3, -1, _CHROMA_SIZE**2]),
        )
        self._cell_shapes = {size: self.add_band_shape([-1], [size]) for size in (CELL_SIZE, _CHROMA_SIZE)}
        self._position_shapes = {size: self.add_band_shape([-1, size]) for size in (CELL_SIZE, _CHROMA_SIZE)}

    def add(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add a node whose output's name stays unique, although `add_loop` removes nodes."""
        return super().add(operator, *inputs, output=output or f"v{next(self._name_indices)}", **attributes)

    def add_band_shape(self, *sizes: list[int]) -> str:
        """Return a shape that has a band's number of cells after the first list of `sizes`."""
        return self.add("Concat", sizes[0], self._cell_count, *sizes[1:], axis=0)

    def add_row_indices(self, frames: list[int], plane_count: int, cell_size: int) -> str:
        """Return the input rows of `frames`, by band, frame, plane, row in a cell, and row of cells."""
        indices = self.add("Range", 0, self.add("Gather", self.add("Shape", self._lumas), 0), 1)
        indices = self.add("Reshape", indices, [4, plane_count, -1, self._band_height, cell_size])
        return self.add("Transpose", self.add("Gather", indices, frames), perm=[2, 0, 1, 4, 3])

    def add_loop(self, add_body: Callable[..., list[str]], inputs: list[str]) -> list[str]:
        """Map the first axis of `inputs` through the nodes that `add_body` adds, and stack the results."""
        start, elements = len(self.nodes), [f"{name}_band{len(self.nodes)}" for name in inputs]
        results = add_body(*elements)
        body_inputs, body_outputs = (
            [*map(helper.make_empty_tensor_value_info, names)] for names in (elements, results)
        )
        body = helper.make_graph(self.nodes[start:], "band", body_inputs, body_outputs)
        outputs = [f"{name}_bands" for name in results]
        self.nodes[start:] = [
            helper.make_node("Scan", inputs, outputs, body=body, num_scan_inputs=len(inputs))
        ]
        return outputs

    def add_stem_inputs(self, *rows: str) -> list[str]:
        """Return a band's uint8 cells x channels, its chroma terms, and its first four negated luma terms."""
        rainy, derained, *neighbors = (self.add("Gather", self._lumas, indices) for indices in rows[:4])
        terms = [self._add_split(self.add("Sub", derained, luma), CELL_SIZE) for luma in (rainy, *neighbors)]
        terms.append(self.add("Relu", self.add("Sub", self.add("Min", *terms[1:]), terms[0])))
        chroma, others = (self.add("Gather", self._chromas, indices) for indices in rows[4:])
        chroma_terms = self._add_split(self.add("Sub", others, chroma), _CHROMA_SIZE)

        compressed = [self._add_softsign(term, LUMA_GAIN) for term in terms]
        channels = [
            self.add("Sub", self._add_split(rainy, CELL_SIZE), np.float32(0.5)),
            *compressed,
            *(self.add("Relu", term) for term in compressed[1:3]),
            self._add_softsign(chroma_terms, CHROMA_GAIN),
        ]
        stacked = self.add("Concat", *map(self._add_quantization, channels), self._flags, axis=0)
        large_terms = self.add("Shrink", chroma_terms, lambd=_MAX_CHROMA_TERM)  # 0 up to that magnitude
        chroma_terms = self.add("Sub", chroma_terms, large_terms)
        return [self.add("Transpose", stacked, perm=[1, 0]), chroma_terms, *terms]

    def add_head(self, head: Any, encoding: tuple[Any, Any], features: str, *inputs: str) -> list[str]:
        """Return a band's luma and chroma, given its features, the derained frame's rows and the terms."""
        luma_rows, chroma_rows, chroma_terms, *terms = inputs
        terms += [self.add("Relu", term) for term in terms[1:3]]
        features = self.add("DequantizeLinear", self.add("Transpose", features, perm=[1, 0]), *encoding)
        # These include the factor 1/2 of the gate.
        factors = torch.tensor([*[-1 / 2] * len(terms), 1 / 32, 1 / 2, 1])
        factors = factors.repeat_interleave(torch.tensor(HEAD_CHANNELS))[:, None]
        matrix = torch.cat([head.weight.flatten(1), head.bias[:, None]], 1) * factors
        features = self.add("Concat", features, self._ones, axis=0)
        *weights, change, chroma_weights, gate = (
            self.add("MatMul", rows, features) for rows in matrix.split(HEAD_CHANNELS)
        )
        for weight, term in zip(weights, terms, strict=True):
            change = self.add("Add", change, self.add("Mul", weight, term))
        change = self.add("Mul", change, self.add("Sigmoid", gate))

        operands = (self.add("Reshape", name, self._terms_shape) for name in (chroma_weights, chroma_terms))
        products = self.add("Flatten", self.add("Mul", *operands))
        chroma_change = self.add("MatMul", torch.ones(1, 3), products)  # faster than ReduceSum
        return [
            self._add_change(self.add("Gather", self._lumas, luma_rows), change, CELL_SIZE),
            self._add_change(self.add("Gather", self._chromas, chroma_rows), chroma_change, _CHROMA_SIZE),
        ]

    def _add_split(self, rows: str, cell_size: int) -> str:
        """Convert gathered rows to positions x cells."""
        positions = self.add(
            "Transpose", self.add("Reshape", rows, self._cell_shapes[cell_size]), perm=[0, 2, 1]
        )
        return self.add("Reshape", positions, self._planes_shape)

    def _add_change(self, rows: str, change: str, cell_size: int) -> str:
        """Add positions x cells to a frame's gathered rows, and return those in the image's order."""
        cells = self.add(
            "Transpose", self.add("Reshape", change, self._position_shapes[cell_size]), perm=[0, 2, 1]
        )
        rows = self.add("Squeeze", rows, [0])
        total = self.add("Add", rows, self.add("Reshape", cells, self.add("Shape", rows)))
        return self.add("Transpose", total, perm=[0, 2, 1, 3])

    def _add_softsign(self, values: str, gain: float) -> str:
        return self.add("Softsign", self.add("Mul", values, np.float32(gain)))

    def _add_quantization(self, values: str) -> str:
        return self.add("QuantizeLinear", values, np.float32(_INPUT_SCALE), np.uint8(_INPUT_ZERO_POINT))
