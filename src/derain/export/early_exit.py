"""Make an exported raindrop network stop after its classification head when its gate is 0, as is usual."""

import onnx
from onnx import helper


def add_early_exit(graph: onnx.GraphProto) -> None:
    """Of the outputs `correction` and `gate`, keep the first, and compute it only if the gate is open."""
    needed = {"gate"}
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
    always = [node for node in graph.node if needed.intersection(node.output)]
    if_open = [node for node in graph.node if not needed.intersection(node.output)]
    (last,) = (node for node in if_open if "correction" in node.output)
    last.output[0] = "open"
    if_closed = [
        helper.make_node("Shape", ["rainy"], ["size"], start=2),
        helper.make_node("Constant", [], ["maps"], value_ints=[4]),
        helper.make_node("Concat", ["maps", "size"], ["shape"], axis=0),
        helper.make_node("Expand", ["gate", "shape"], ["closed"]),
    ]
    opened, closed = _build_branch(if_open, "open"), _build_branch(if_closed, "closed")
    choice = [
        helper.make_node("ReduceMax", ["gate"], ["max_gate"], keepdims=0),
        helper.make_node("Cast", ["max_gate"], ["is_open"], to=onnx.TensorProto.BOOL),
        helper.make_node("If", ["is_open"], ["correction"], then_branch=opened, else_branch=closed),
    ]
    nodes = always + choice
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output[:1], graph.initializer))


def _build_branch(nodes: list[onnx.NodeProto], name: str) -> onnx.GraphProto:
    output = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
    return helper.make_graph(nodes, name, [], [output])
