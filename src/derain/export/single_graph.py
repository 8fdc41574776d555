"""Join the raindrop stage and the streak network into one graph, for runtimes other than derain.

The graph does what `inference.pipeline.run_pipeline` does at one scale. Its downsampling factor depends on
the input's size, which ONNX's pooling operators cannot express, so the area average is a reshape and a sum.
"""

from copy import deepcopy

import numpy as np
import onnx
from onnx import TensorProto, helper

from derain.catalog import RAINDROP_MAX_SIZE, RAINDROP_MIN_SIZE
from derain.export.graph_builder import GraphBuilder


def build_single_graph(streaks: onnx.ModelProto, drops: onnx.ModelProto) -> onnx.ModelProto:
    """Return a model with the inputs and outputs of `streaks`, which applies the stage `drops` first."""
    graph, inputs, outputs = GraphBuilder(), streaks.graph.input, streaks.graph.output
    size = graph.add("Shape", "rainy", start=2)
    factor = _divide_up(graph, graph.add("ReduceMin", size), [RAINDROP_MAX_SIZE])
    _add_downsampling(graph, size, factor)
    _add_model(graph, drops, "drops_")
    _add_correction(graph, size, factor)
    _add_model(graph, streaks, "streaks_")
    for output in outputs:
        graph.add("Identity", f"streaks_{output.name}", output=output.name)
    proto = helper.make_graph(graph.nodes, "derain", inputs, outputs, graph.initializers)
    return helper.make_model(proto, opset_imports=streaks.opset_import, ir_version=streaks.ir_version)


def _divide_up(graph: GraphBuilder, dividend: str, divisor: str | list[int]) -> str:
    return graph.add("Add", graph.add("Div", graph.add("Sub", dividend, [1]), divisor), [1])


def _add_model(graph: GraphBuilder, model: onnx.ModelProto, prefix: str) -> None:
    _add_prefix(renamed := deepcopy(model.graph), prefix)
    graph.nodes += renamed.node
    graph.initializers += renamed.initializer


def _add_prefix(graph: onnx.GraphProto, prefix: str) -> None:
    """Prefix every name in place. `onnx.compose` misses the outer initializers that a subgraph reads."""
    for part in (*graph.input, *graph.output, *graph.initializer, *graph.value_info, *graph.node):
        part.name = part.name and prefix + part.name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]
        for attribute in node.attribute:
            _add_prefix(attribute.g, prefix)  # empty unless it is a subgraph


def _add_downsampling(graph: GraphBuilder, size: str, factor: str) -> None:
    """Map `rainy` to `drops_rainy`: the mean of each block, which at the edges may be partial."""
    add, small_size = graph.add, _divide_up(graph, size, factor)
    pads = add("Concat", [0] * 6, add("Sub", add("Mul", small_size, factor), size), axis=0)
    height, width = (add("Gather", small_size, [axis]) for axis in (0, 1))
    block_shape = add("Concat", [0, 0], height, factor, width, factor, axis=0)
    ones = add("Expand", np.float32(1), add("Concat", [1, 1], size, axis=0))
    blocks = (add("Reshape", add("Pad", image, pads), block_shape) for image in ("rainy", ones))
    sums, counts = (add("ReduceSum", values, [3, 5], keepdims=0) for values in blocks)
    add("Div", sums, counts, output="drops_rainy")


def _add_correction(graph: GraphBuilder, size: str, factor: str) -> None:
    """Upsample `drops_correction`, and apply it to `rainy` to give `streaks_rainy`."""
    add = graph.add
    is_large_enough = add("GreaterOrEqual", add("ReduceMin", size), [RAINDROP_MIN_SIZE])
    small_maps = add("Mul", "drops_correction", add("Cast", is_large_enough, to=TensorProto.FLOAT))
    scales = add("Cast", add("Concat", [1, 1], factor, factor, axis=0), to=TensorProto.FLOAT)
    maps = add("Slice", add("Resize", small_maps, "", scales, mode="linear"), [0, 0], size, [2, 3])
    gain, shift = (add("Gather", maps, channels, axis=1) for channels in ([0], [1, 2, 3]))
    change = add("Add", add("Mul", gain, add("Sub", "rainy", np.float32(0.5))), shift)
    add("Clip", add("Add", "rainy", change), np.float32(0), np.float32(1), output="streaks_rainy")
