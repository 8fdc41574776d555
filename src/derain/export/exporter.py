"""Convert a run, a shipped model or an exported file to one ONNX file with its model card."""

import json
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import onnx

from derain import catalog
from derain.catalog import Card
from derain.datasets import find_pairs, split_source
from derain.datasets.leakage import merge_hashes
from derain.errors import UsageError
from derain.evaluation.scores import compute_scores
from derain.export.calibration import render_calibration_images
from derain.export.graph import to_onnx
from derain.export.int8_graph import build_int8_graph, is_faster_in_int8
from derain.export.single_graph import build_single_graph
from derain.export.temporal_int8 import quantize_temporal_network
from derain.export.uint8_graph import build_uint8_graph
from derain.networks import Network, restore_network
from derain.networks.exported import read_exported
from derain.training.checkpoint import FILE_NAME, load_checkpoint
from derain.training.cost import compute_model_spec
from derain.training.weights import (
    get_inherited_stage,
    is_run,
    load_weights,
    read_raindrop_stage,
    restore_raindrop_stage,
)
from derain.utils.files import atomic_write, raise_if_exists
from derain.utils.paths import resolve_path


def export_model(
    source: str,
    output: Path,
    *,
    datasets: Sequence[str] = (),
    description: str = "",
    trained_on: str | None = None,
    limits: Sequence[str] = (),
    wiper: str | None = None,
    no_wiper: bool = False,
    separate_stages: bool = False,
    blend: tuple[str, float] | None = None,
    int8: bool = True,
    overwrite: bool = False,
) -> list[str]:
    """Write `source` to `output`, and return a warning for each accuracy bound that its int8 graph breaks.

    The arguments are those of `derain export`; `datasets` is `--score`.
    """
    if not overwrite:
        raise_if_exists(output)
    if wiper and no_wiper:
        raise UsageError("--wiper and --no-wiper exclude each other")
    network, card, inherited_stage = _load_source(source)
    name, hashes, training = card.network["name"], [card.fingerprints], dict(card.training)
    if datasets and card.capabilities.purpose != "derain":
        raise UsageError(f"--score: the network {name} doesn't derain images by itself")
    if wiper and not card.capabilities.can_embed_raindrop_stage:
        raise UsageError(f"--wiper: the network {name} can't embed a raindrop stage")
    pairs = [(_get_directory_name(dataset), find_pairs(dataset)) for dataset in dict.fromkeys(datasets)]
    stage = read_raindrop_stage(wiper) if wiper else b"" if no_wiper else inherited_stage
    stage_card = restore_raindrop_stage(stage, wiper or source)[0] if stage else None
    if stage_card:
        hashes.append(stage_card.fingerprints)
    if trained_on:
        training["data"] = trained_on
    if blend:
        hashes.append(b64decode(_blend_weights(network, *blend)))
        training["blend"] = {"with": Path(blend[0]).name, "share": blend[1]}
    card = replace(
        card,
        description=description or card.description,
        training=training,
        scores=() if blend or stage != inherited_stage else card.scores,
        backgrounds=b64encode(merge_hashes(*hashes)).decode(),
        limits=tuple(limits) or card.limits,
        int8=(),
        wiper=stage_card.summary() if stage_card else None,
    )
    graph, embedded = to_onnx(network), {catalog.WIPER_KEY: stage} if stage else {}
    is_finite = all(weight.isfinite().all() for weight in network.parameters())
    if int8 and is_finite and card.capabilities.has_uint8_graph and is_faster_in_int8(network):
        embedded[catalog.INT8_KEY] = build_int8_graph(
            network, render_calibration_images()
        ).SerializeToString()

    with atomic_write(output, overwrite=overwrite) as temporary_path:
        rows, failures = [], []
        if catalog.INT8_KEY in embedded:
            from derain.export.accuracy import compare_precisions  # loads ONNX Runtime

            temporary_path.write_bytes(_serialize(graph, card, embedded))
            comparisons = compare_precisions(temporary_path, pairs)
            failures = [comparison.failure for comparison in comparisons if comparison.failure]
            if failures:
                del embedded[catalog.INT8_KEY]
            else:
                card = replace(card, int8=tuple(comparison.get_summary() for comparison in comparisons))
                rows = [
                    comparison.int8._replace(model=output.stem) for comparison in comparisons[: len(pairs)]
                ]
        elif int8 and (quantized := quantize_temporal_network(network)):
            failures = [quantized.failure] if quantized.failure else []
            if not failures:
                embedded[catalog.INT8_KEY], card = quantized.graph, replace(card, int8=(quantized.summary,))
        if card.exports_uint8_graph and not card.int8:
            embedded[catalog.PACKED_KEY] = build_uint8_graph(network).SerializeToString()
        if pairs and not rows:
            from derain.inference import Derainer

            temporary_path.write_bytes(_serialize(graph, card, embedded))
            methods = {output.stem: Derainer(temporary_path, device="cpu")}
            rows = [compute_scores(name, samples, methods)[0] for name, samples in pairs]
        card = replace(card, scores=tuple(row.get_summary() for row in rows) or card.scores)
        content = _serialize(graph, card, embedded)
        if stage and not separate_stages:
            single_graph = build_single_graph(graph, onnx.load_from_string(stage))
            content = _serialize(single_graph, replace(card, halo=None), {catalog.STAGES_KEY: content})
        temporary_path.write_bytes(content)
    return [f"{output}: has no int8 graph, because {failure}" for failure in failures]


def _serialize(model: onnx.ModelProto, card: Card, embedded: dict[str, bytes]) -> bytes:
    metadata = {key: b64encode(content).decode() for key, content in embedded.items()}
    onnx.helper.set_model_props(model, {catalog.CARD_KEY: json.dumps(asdict(card))} | metadata)
    return model.SerializeToString()


def _load_source(source: str) -> tuple[Network, Card, bytes]:
    """Return the network, its card and its raindrop stage. A run takes precedence over a shipped name."""
    path = Path(source)
    if not (is_run(source) or (path / FILE_NAME).is_file()) and (source in catalog.SHIPPED or path.exists()):
        card, weights, stage = read_exported(catalog.locate_model(source))
        network = restore_network(card.network, weights, source)
        return network, replace(card, format=catalog.CARD_FORMAT), stage
    checkpoint = load_checkpoint(path)
    recipe, progress = _strip_paths(checkpoint.recipe), checkpoint.progress
    network = restore_network(recipe["network"], checkpoint.get_group("average"), source)
    training = {
        "data": ", ".join(name for key in ("folders", "clips", "pairs") for name in recipe["data"][key])
        or "drawn scenes",
        "steps": progress.step,
        "minutes": round(progress.seconds / 60, 1),
        "hardware": progress.hardware,
    }
    card = Card(
        **vars(compute_model_spec(network)),
        format=catalog.CARD_FORMAT,
        description="",
        network=recipe["network"],
        parameters=sum(parameter.numel() for parameter in network.parameters()),
        recipe=recipe,
        training=training,
        scores=(),
        backgrounds=progress.backgrounds,
    )
    return network, card, get_inherited_stage(checkpoint)


def _blend_weights(network: Network, model: str, blend_weight: float) -> str:
    """Interpolate the network's weights toward `model`'s, and return that model's `backgrounds`."""
    if not 0 <= blend_weight <= 1:
        raise UsageError(f"--blend: the weight must be from 0 to 1, not {blend_weight}")
    config, others, backgrounds, *_ = load_weights(model)
    if restore_network(config, others, model).settings != network.settings:
        raise UsageError(f"--blend: {model} has another network than the run")
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            tensor.lerp_(others[name], blend_weight)
    return backgrounds


def _get_directory_name(source: str) -> str:
    return resolve_path(split_source(source)[1]).name


def _strip_paths(recipe: dict[str, Any]) -> dict[str, Any]:
    """Keep only the last component of each path, because models are shared."""
    data, loss = recipe["data"], recipe["loss"]
    for key in ("folders", "clips", "pairs", "validation"):
        data[key] = [split_source(source)[0] + _get_directory_name(source) for source in data.get(key, ())]
    for table, key in ((recipe, "start_from"), (loss, "feature_weights")):
        if table.get(key):
            table[key] = Path(table[key]).name
    return recipe
