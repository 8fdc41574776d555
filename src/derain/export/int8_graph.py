"""The gated U-Net in int8: channels-last from the input pixels to the head, with the gate in float32."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper
from torch import Tensor

from derain.export.equalization import equalize_unet
from derain.export.graph_builder import order_by_position
from derain.export.quantization import CHANNEL_MULTIPLE, Activation, Int8Builder

_MID_GRAY = 128  # the stem's padding; the float network's is 127.5
_FLAT_RADIUS = 16  # in pixels: more than half the width of a saturated streak


def is_faster_in_int8(network: Any) -> bool:
    """Return whether a U-Net's shape suits the int8 kernels."""
    widths = network.settings.widths
    return len(widths) > 1 and not any(width % CHANNEL_MULTIPLE for width in widths)


@torch.no_grad()
def build_int8_graph(network: Any, images: Tensor) -> onnx.ModelProto:
    """Quantize `network`, calibrated on N x 3 x H x W `images` in [0, 1].

    The graph maps `pixels`, H x 3W uint8, to `change`, float32 in levels, and to `clean`, their rounded sum.
    Both have the same order of values as `pixels`, in four axes.
    """
    network = equalize_unet(network, lambda copy: copy(images).clean)
    graph, stride = Int8Builder(), network.settings.stride
    features = graph.add_levels(_add_stem(graph, network.stem, stride, images), network)

    channels, area = order_by_position(4, stride), stride**2
    order = torch.cat([channels[:, :3].flatten(), channels[:, 3]])
    scales = torch.tensor([255 / 2] * 3 * area + [1] * area)
    weight, bias = network.head.weight[order] * scales.view(-1, 1, 1, 1), network.head.bias[order] * scales
    correction, logit = graph.add_output_conv(features, weight, bias, [3 * area, area])
    mask = _add_texture_mask(graph, stride, min(_FLAT_RADIUS, network.halo - stride) // stride)
    gate = graph.add("Unsqueeze", graph.add("Mul", graph.add("Sigmoid", logit), mask), [2])
    planes = graph.add("Mul", graph.add("Reshape", correction, [0, area, 3, -1]), gate)
    # The pixel shuffle is now one transposition, in each row of pixels.
    rows = graph.add("Reshape", planes, [0, stride, 3 * stride, -1])
    change = graph.add("Transpose", rows, perm=[0, 1, 3, 2], output="change")
    levels = graph.add(
        "Cast", graph.add("Reshape", "pixels", graph.add("Shape", change)), to=TensorProto.FLOAT
    )
    graph.add("QuantizeLinear", graph.add("Add", levels, change), np.float32(1), output="clean")
    declare, axes = helper.make_tensor_value_info, ["rows", stride, "columns", 3 * stride]
    outputs = [declare("clean", TensorProto.UINT8, axes), declare("change", TensorProto.FLOAT, axes)]
    return graph.build_model([declare("pixels", TensorProto.UINT8, ["height", "values"])], outputs)


def _add_stem(graph: Int8Builder, stem: Any, stride: int, images: Tensor) -> Activation:
    """Read each run of 4 pixels as 12 channels, since a convolution of 3 channels is slow.

    With a `stride` of 2, a run gives two adjacent outputs.
    """

    def group_columns(values: Tensor) -> Tensor:
        return values.unflatten(3, (-1, 4)).permute(0, 4, 1, 2, 3).flatten(1, 2)

    margin, offsets, width = stride // 2, range(0, 4, stride), len(stem.weight)
    rows = graph.add("Pad", "pixels", [margin, 3 * margin, margin, 3 * (4 - margin)], np.uint8(_MID_GRAY))
    name = graph.add("Reshape", graph.add("Unsqueeze", rows, [0]), [0, 0, -1, 12])
    samples = group_columns(F.pad(4 * (images - _MID_GRAY / 255), [margin, 4 - margin, margin, margin]))
    weight = torch.cat([F.pad(stem.weight, [offset, 8 - 2 * stride - offset]) for offset in offsets])
    bias = stem.bias.repeat(len(offsets)) + weight.sum((1, 2, 3)) * (4 * _MID_GRAY / 255 - 2)
    runs = graph.add_conv(
        Activation(name, 4 / 255, _MID_GRAY, samples), group_columns(weight), bias, (stride, 1)
    )
    return replace(
        runs, name=graph.add("Reshape", runs.name, [0, 0, -1, width]), samples=stem(4 * images - 2)
    )


def _add_texture_mask(graph: Int8Builder, stride: int, radius: int) -> str:
    """Return, for each cell of the stem's grid, 0 if all cells within `radius` are flat, and otherwise 1.

    Rounding noise would draw a checkerboard on a flat area. A cell is flat if its first row is constant.
    """
    rows = graph.add("Slice", "pixels", [0], [2**31], [0], [stride])
    left, right = graph.add("Slice", rows, [0], [-3], [1]), graph.add("Slice", rows, [3], [2**31], [1])
    differences = graph.add("Pad", graph.add("BitwiseXor", left, right), [0, 0, 0, 3])
    cells = graph.add("ReduceMax", graph.add("Reshape", differences, [0, -1, 3 * stride]), [2], keepdims=0)
    mask = graph.add("Unsqueeze", graph.add("Cast", cells, to=TensorProto.FLOAT), [0, 1])
    for y, x in ((radius, 0), (0, radius)):
        mask = graph.add("MaxPool", mask, kernel_shape=[2 * y + 1, 2 * x + 1], pads=[y, x] * 2)
    return graph.add("Transpose", graph.add("Squeeze", graph.add("Sign", mask), [0]), perm=[1, 0, 2])
