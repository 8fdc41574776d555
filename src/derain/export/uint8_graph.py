"""The gated U-Net, rewritten for uint8 HWC pixels.

A lightweight network spends a third of its time changing layouts. Each step here is in a form that
ONNX Runtime folds into a convolution, keeps in its own blocked layout, or moves in whole runs.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper

from derain.export.graph_builder import GraphBuilder, order_by_position


@torch.no_grad()
def build_uint8_graph(network: Any) -> onnx.ModelProto:
    """Map `levels`, H x 3W floats in [0, 255], to uint8 `pixels` and a `check` that must be finite."""
    graph, stride = _UNetBuilder(), network.settings.stride
    # A row of RGB triples is one channel, so that the colors need no deinterleaving.
    centered = graph.add("Sub", graph.add("Unsqueeze", "levels", [0, 1]), np.float32(127.5))
    stem = network.stem.weight.permute(0, 2, 3, 1).flatten(2)[:, None] * 4 / 255
    pads = [stride // 2, 3 * stride // 2] * 2
    features = graph.add("Conv", centered, stem, network.stem.bias, strides=[stride, 3 * stride], pads=pads)
    skips = []
    for encoder, down in zip(network.encoders, network.downs, strict=True):
        skips.append(graph.add_blocks(features, encoder.children()))
        features = graph.add_conv(skips[-1], down)
    features = graph.add_blocks(features, network.bottom.children())

    shape = graph.add("Shape", "levels")
    for level in reversed(range(len(skips))):
        width, step = network.settings.widths[level], stride * 2**level
        coarse = graph.add_conv(features, network.ups[level], order_by_position(width, 2).flatten())
        finer_shape = graph.add("Concat", [1], graph.add("Div", shape, [step, 3 * step]), [width], axis=0)
        finer = graph.add("Transpose", graph.add_shuffle(coarse, 2, width, finer_shape), perm=[0, 3, 1, 2])
        # This changes no value, but only a convolution takes its input back into the blocked layout.
        finer = graph.add("Conv", finer, torch.ones(width, 1, 1, 1), group=width)
        features = graph.add_blocks(graph.add("Add", finer, skips[level]), network.decoders[level].children())

    channels = order_by_position(4, stride)
    correction = graph.add_conv(features, network.head, channels[:, :3].flatten(), scale=255 / 2)
    gate = graph.add("Sigmoid", graph.add_conv(features, network.head, channels[:, 3].repeat_interleave(3)))
    change = graph.add("Mul", correction, gate)
    clean = graph.add("Add", graph.add_shuffle(change, stride, 3, shape), "levels")
    graph.add("QuantizeLinear", clean, np.float32(1), output="pixels")
    graph.add("GlobalAveragePool", change, output="check")
    declare, axes = helper.make_tensor_value_info, ["height", "values"]
    levels, pixels = declare("levels", TensorProto.FLOAT, axes), declare("pixels", TensorProto.UINT8, axes)
    check = declare("check", TensorProto.FLOAT, [1, None, 1, 1])
    proto = helper.make_graph(graph.nodes, "packed", [levels], [pixels, check], graph.initializers)
    return helper.make_model_gen_version(proto, opset_imports=[helper.make_opsetid("", 18)])


class _UNetBuilder(GraphBuilder):
    def add_conv(self, features: str, layer: Any, outputs: Any = slice(None), scale: float = 1) -> str:
        weight, bias = layer.weight[outputs] * scale, layer.bias[outputs] * scale
        return self.add("Conv", features, weight, bias, strides=layer.stride, pads=layer.padding * 2)

    def add_blocks(self, features: str, blocks: Iterable[Any]) -> str:
        for block in blocks:
            inner = self.add("Relu", self.add_conv(features, block.first))
            features = self.add("Add", self.add_conv(inner, block.second), features)
        return features

    def add_shuffle(self, features: str, factor: int, channels: int, shape: str) -> str:
        """Pixel-shuffle N x C x H x W features. The result is channels-last."""
        return super().add_shuffle(
            self.add("Transpose", features, perm=[0, 2, 3, 1]), factor, channels, shape
        )
