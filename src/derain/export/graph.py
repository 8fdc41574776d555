"""Trace a network to an ONNX graph for any image size."""

import logging
import warnings
from typing import Any

import onnx
import torch
from onnxscript import opset18
from torch import Tensor, nn

from derain.export.early_exit import add_early_exit
from derain.networks import Network


class AnySize(nn.Module):
    """A network with its task's padding and named outputs. Its attribute name prefixes the weight keys."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.task = network, network.get_task_class()

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        return self.task.compute_export_outputs(self.network, *inputs)


def to_onnx(network: Network) -> onnx.ModelProto:
    """Export the inputs and outputs that the network's task names, with the weights under their own keys."""
    module = AnySize(network).eval()
    inputs, dynamic_axes = module.task.create_example_inputs(2, 150, 214), module.task.dynamic_axes
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=list(module(*inputs.values())),
            dynamic_shapes={"inputs": tuple(dynamic_axes.get(name) for name in inputs)},
            opset_version=18,
            custom_translation_table={torch.ops.aten.pixel_shuffle.default: _translate_pixel_shuffle},
            optimize=False,  # it would fold weights away, and fine-tuning reads them from this file
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter records each node's source lines, with this machine's paths.
    graph = model.graph
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    # The graph omits unused and tied weights, which fine-tuning from the file needs.
    stored = {tensor.name for tensor in graph.initializer}
    for name, weight in module.state_dict().items():
        if name not in stored:
            graph.initializer.append(onnx.numpy_helper.from_array(weight.numpy(), name))
    if module.task.has_early_exit:
        add_early_exit(graph)
    return model


def _translate_pixel_shuffle(features: Any, factor: int) -> Any:
    """Use two transpositions of one axis each, which ONNX Runtime runs faster than DepthToSpace."""
    op: Any = opset18  # its annotations take no Python numbers

    def reshape(tensor: Any, *sizes: Any) -> Any:
        parts = [op.Constant(value_ints=[size]) if isinstance(size, int) else size for size in sizes]
        return op.Reshape(tensor, op.Concat(*parts, axis=0))

    batch, height, width = (op.Shape(features, start=axis, end=axis + 1) for axis in (0, 2, 3))
    new_height, new_width = (op.Mul(size, op.Constant(value_ints=[factor])) for size in (height, width))
    rows = op.Transpose(reshape(features, -1, factor, op.Mul(height, width)), perm=[0, 2, 1])
    planes = op.Transpose(reshape(rows, -1, factor, height, new_width), perm=[0, 2, 1, 3])
    return reshape(planes, batch, features.shape[1] // factor**2, new_height, new_width)
