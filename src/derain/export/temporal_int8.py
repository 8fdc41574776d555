"""Calibrate a temporal network's int8 graph on rendered clips, and check its accuracy on others."""

from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

import numpy as np
import torch

from derain.export.accuracy import MAX_PSNR_LOSS
from derain.export.equalization import equalize_unet
from derain.export.int8_graph import is_faster_in_int8
from derain.export.temporal_graph import build_temporal_graph
from derain.imaging.ycbcr import compute_ycbcr_matrix
from derain.networks.temporal import RecurrentFusionNet
from derain.training.data.clip_streams import ClipStream, TemporalBatch
from derain.training.data.clips import RenderedClips
from derain.training.recipe_files import load_recipe

_CALIBRATION_CLIPS, _VALIDATION_CLIPS = range(20), range(20, 28)
_CROP, _FRAMES_PER_CLIP = 64, 3
_INPUT_NAMES = TemporalBatch._fields[:3]
_ROUNDING_ERROR = 1 / 12 / 255**2  # the mean squared error of an 8-bit output


class QuantizedTemporalNetwork(NamedTuple):
    """A serialized graph, its record for the card, and the accuracy bound that it breaks, if any."""

    graph: bytes
    summary: dict[str, Any]
    failure: str


def quantize_temporal_network(network: Any) -> QuantizedTemporalNetwork | None:
    """Return the int8 graph of `network`, or None if its architecture or widths don't suit one."""
    if not isinstance(network, RecurrentFusionNet) or not is_faster_in_int8(network):
        return None
    clips = RenderedClips(load_recipe("steadier", [("data.source", "drawn"), ("training.crops", [_CROP])]))
    calibration, validation = (
        [sample for index in indices for sample in _play_clip(network, clips, index)]
        for indices in (_CALIBRATION_CLIPS, _VALIDATION_CLIPS)
    )
    samples, rng = [sample for sample, _ in calibration], Random(0)
    samples += [_add_occlusions(sample, rng) for sample in samples[::2]]
    inputs = [torch.cat([getattr(sample, name) for sample in samples]) for name in _INPUT_NAMES]
    equalized = equalize_unet(network, lambda copy: copy(*inputs).luma)
    graph = build_temporal_graph(equalized, *inputs).SerializeToString()

    from derain.backends.onnx_session import OnnxSession  # the exporter must import without ONNX Runtime

    session, scores = OnnxSession(graph, 1), []
    for sample, float_luma in validation:
        (int8_luma,) = session.run({name: getattr(sample, name).numpy() for name in _INPUT_NAMES}, ["luma"])
        errors = np.square(np.stack([float_luma, int8_luma]) - sample.clean_luma.numpy()).mean((1, 2, 3, 4))
        scores.append(-10 * np.log10(errors.astype(float) + _ROUNDING_ERROR))
    means, medians = np.mean(scores, 0).tolist(), np.median(scores, 0).tolist()
    summary: dict[str, Any] = {"dataset": "rendered clips"}
    for name, mean, median in zip(("float32", "int8"), means, medians, strict=True):
        summary[name] = {"psnr": mean, "psnr_median": median}
    failure = "PSNR on rendered clips falls from {:.2f} to {:.2f} dB".format(*means)
    return QuantizedTemporalNetwork(graph, summary, "" if means[1] >= means[0] - MAX_PSNR_LOSS else failure)


def _add_occlusions(sample: TemporalBatch, rng: Random) -> TemporalBatch:
    """Draw a bar of saturated color on each frame. Activations are largest where neighbors differ."""
    lumas, chromas = sample.lumas.clone(), sample.chromas.clone().unflatten(1, (4, 2))
    chromas += torch.tensor([rng.uniform(-0.3, 0.3) for _ in range(2)]).view(2, 1, 1)
    for frames in (slice(0, 2), slice(2, 3), slice(3, 4)):
        color = torch.from_numpy(compute_ycbcr_matrix()) @ torch.tensor(rng.choices([0.05, 0.95], k=3))
        start = rng.randrange(_CROP // 4)
        stop = start + rng.randrange(2, _CROP // 4)
        lumas[:, frames, :, 2 * start : 2 * stop] = color[0]
        chromas[:, frames, :, :, start:stop] = color[1:, None, None]
    return sample._replace(lumas=lumas, chromas=chromas.flatten(1, 2))


def _play_clip(
    network: RecurrentFusionNet, clips: RenderedClips, index: int
) -> Iterator[tuple[TemporalBatch, np.ndarray]]:
    """Yield the first frames of a clip as batches of one sample, each with the network's output luma."""
    stream = ClipStream(clips[index], _CROP, Random(index))
    for _ in range(_FRAMES_PER_CLIP):
        sample = TemporalBatch(*(torch.tensor(field.copy())[None] for field in stream.create_sample()))
        with torch.no_grad():
            estimate = network(*sample[:3])
        stream.advance(estimate.luma[0], estimate.chroma[0])
        yield sample, estimate.luma.numpy()
