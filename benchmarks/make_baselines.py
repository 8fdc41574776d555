"""Write the graphs that `derain bench` times as baselines, from their published shapes.

python benchmarks/make_baselines.py

Weights don't change a network's speed, so each is add_constant with one value as the file is opened. Only the
convolutions are timed, so the other operators need only have the right shape.
"""

from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from derain.benchmark.timers import BASELINE_DIRECTORY


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._numbers = count()

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = str(next(self._numbers))
        self.nodes.append(helper.make_node(operator, inputs, [output], f"node{output}", **attributes))
        return output

    def add_constant(self, shape: list[int], value: float) -> str:
        fill_value = numpy_helper.from_array(np.array([value], np.float32))
        return self.add("ConstantOfShape", self.add("Constant", value_ints=shape), value=fill_value)

    def add_conv(self, features: str, inputs: int, outputs: int, kernel_size: int = 3) -> str:
        # The values differ, or the runtime would merge convolutions that share their input.
        value = (1 + len(self.nodes) / 1e5) / (inputs * kernel_size**2)
        weights = self.add_constant([outputs, inputs, kernel_size, kernel_size], value)
        bias = self.add_constant([outputs], 0.01)
        return self.add("Relu", self.add("Conv", features, weights, bias, pads=[kernel_size // 2] * 4))

    def add_upsample(self, features: str, like: str) -> str:
        size = self.add("Shape", like, start=2)
        return self.add("Resize", features, "", "", size, axes=[2, 3], mode="linear")

    def save(self, name: str, source: str, shape: list[int | str], output: str) -> None:
        start = helper.make_tensor_value_info(source, onnx.TensorProto.FLOAT, shape)
        end = helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, [None] * len(shape))
        graph = helper.make_graph(self.nodes, name, [start], [end])
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
        onnx.save(model, BASELINE_DIRECTORY / f"{name}.onnx")


def build_efderain(graph: Graph) -> str:
    def add_block(features: str, inputs: int, outputs: int) -> str:
        for channels in (inputs, outputs, outputs):
            features = graph.add_conv(features, channels, outputs)
        return features

    skips = [add_block("rainy", 3, 64)]
    for channels in ((64, 128), (128, 256), (256, 512), (512, 512)):
        pooled = graph.add("AveragePool", skips[-1], kernel_shape=[2, 2], strides=[2, 2])
        skips.append(add_block(pooled, *channels))
    features = skips.pop()
    for channels in ((1024, 512), (768, 256), (384, 27)):
        skip = skips.pop()
        features = add_block(graph.add("Concat", graph.add_upsample(features, skip), skip, axis=1), *channels)
    kernels = graph.add_conv(graph.add_upsample(features, "rainy"), 27, 27, kernel_size=1)
    # In place of filtering the input at four dilations, which gives twelve channels.
    filtered = graph.add("Gather", kernels, graph.add("Constant", value_ints=list(range(12))), axis=1)
    return graph.add_conv(filtered, 12, 3)


def build_prenet(graph: Graph) -> str:
    clean, state = "rainy", None
    for _ in range(6):
        features = graph.add_conv(graph.add("Concat", "rainy", clean, axis=1), 6, 32)
        concatenated = graph.add("Concat", features, state or features, axis=1)
        state = features = graph.add("Mean", *(graph.add_conv(concatenated, 64, 32) for _ in range(4)))
        for _ in range(10):
            features = graph.add_conv(features, 32, 32)
        clean = graph.add_conv(features, 32, 3)
    return clean


if __name__ == "__main__":
    for name, build in (("EfDeRain", build_efderain), ("PReNet", build_prenet)):
        graph = Graph()
        graph.save(name, "rainy", [1, 3, "height", "width"], build(graph))
    graph = Graph()
    graph.save(
        "product", "matrix", [1536, 1024], graph.add("MatMul", "matrix", graph.add_constant([1024, 256], 0.5))
    )
