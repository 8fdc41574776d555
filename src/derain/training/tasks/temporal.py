"""The task of temporal networks: recurrent training on rendered clips."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import count
from random import Random
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader

from derain.datasets.leakage import compute_hashes
from derain.errors import UsageError
from derain.networks import Network
from derain.training.data.clip_streams import ClipStream, ClipStreams, TemporalBatch
from derain.training.data.clips import RenderedClips
from derain.training.distributed import DistributedContext
from derain.training.recipe import Recipe
from derain.training.tasks.base import Forward, Losses, Task, ValidationResult
from derain.utils.config import NonNegativeFloat, PositiveFloat

_VALIDATION_CLIPS = 4
_CHROMA_WEIGHT = 0.5
_ERASURE_MARGIN = 0.08
# With one neighbor, content that has just appeared can't be told from rain by its persistence.
_CAUSAL_ERASURE_FACTOR = 25


@dataclass(frozen=True)
class TemporalLossSettings:
    """The keys of a recipe's `[loss]` table for this network."""

    error_floor: PositiveFloat = 3e-5
    harm: NonNegativeFloat = 2.0
    erasure: NonNegativeFloat = 0.0


class TemporalTask(Task):
    """Each output is the next frame's input, without a gradient; exports the inputs of `forward`."""

    loss_settings_class = TemporalLossSettings
    batch_class = TemporalBatch
    data_sources = ("photos", "drawn")
    unsupported_data_keys = ("validation", "pairs", "sheltered", "copied")
    dynamic_axes = {  # noqa: RUF012
        "lumas": {0: "batch", 2: "height", 3: "width"},
        "chromas": {0: "batch", 2: "half_height", 3: "half_width"},
        "has_next": {0: "batch"},
    }

    def __init__(self, recipe: Recipe, context: DistributedContext) -> None:
        super().__init__(recipe, context)
        self._batch_size = recipe.training.batch // context.processes
        # Written in place, so that a replayed CUDA graph returns its outputs too.
        pixel_count = self._batch_size * max(recipe.training.crops) ** 2
        self._outputs = torch.empty(2, pixel_count, device=context.device)

    def open_data(self) -> int:
        if self.recipe.data.source == "photos" and not self.recipe.data.folders:
            raise UsageError("data.folders is empty; pass --data with a directory of photos")
        self._clips = RenderedClips(self.recipe)
        # Training uses the clips from index 0 up.
        self._validation_clips = [self._clips[-1 - index] for index in range(_VALIDATION_CLIPS)]
        return len(self._clips.scenes)

    def load_batches(self, requests: Iterator[tuple[int, int]]) -> Generator[tuple[Tensor, ...], None, None]:
        streams, context = None, self.context
        for step, crop in requests:
            if streams is None:  # the step offset gives a resumed run new clips
                indices = count(step * 2**20 + context.rank, context.processes)
                loader = DataLoader(self._clips, None, sampler=indices, num_workers=self.recipe.data.workers)
                rng = Random(f"{self.recipe.seed} {step} {context.rank}")
                streams = ClipStreams(iter(loader), self._batch_size, rng)
            batch = streams.create_batch(crop)
            yield tuple(tensor.to(context.device) for tensor in batch)
            streams.advance(*self._get_output_buffers(batch))

    def _get_output_buffers(self, batch: TemporalBatch) -> list[Tensor]:
        pairs = zip(self._outputs, (batch.clean_luma, batch.clean_chroma), strict=True)
        return [buffer[: target.numel()].view(target.shape) for buffer, target in pairs]

    def compute_losses(self, forward: Forward, batch: TemporalBatch, step: int) -> Losses:
        estimate, floor = forward(batch.lumas, batch.chromas, batch.has_next), self.settings.error_floor
        for buffer, output in zip(self._get_output_buffers(batch), vars(estimate).values(), strict=True):
            buffer.copy_(output.detach())
        after, before = ((luma - batch.clean_luma).square() for luma in (estimate.luma, batch.lumas[:, 1:2]))
        chroma_error = (estimate.chroma - batch.clean_chroma).square().mean((1, 2, 3))
        # Darkening far below both the target and the input erases part of an object.
        darkening = torch.minimum(batch.clean_luma, batch.lumas[:, 1:2]) - estimate.luma
        erasure = self.settings.erasure * F.relu(darkening - _ERASURE_MARGIN).square().mean((1, 2, 3))
        erasure = erasure * (_CAUSAL_ERASURE_FACTOR - (_CAUSAL_ERASURE_FACTOR - 1) * batch.has_next[:, 0])
        error = after.mean((1, 2, 3)) + _CHROMA_WEIGHT * chroma_error + erasure
        # Ghosting is a patch whose error increased, and is visible however much the rest improved.
        # The RMS over patches makes one lost object cost more than the same error spread out.
        harm = (F.relu(F.avg_pool2d(after - before, 8)).square().mean((1, 2, 3)) + 1e-16).sqrt()
        return {
            "log_mse": torch.log1p(error / floor).mean(),
            "harm": self.settings.harm * (harm / (before.mean((1, 2, 3)) + floor)).log1p().mean(),
        }

    @torch.no_grad()
    def validate(self, network: Network) -> ValidationResult:
        errors = []
        for index, clip in enumerate(self._validation_clips):
            stream = ClipStream(clip, max(self.recipe.training.crops), Random(index))
            while not stream.is_finished:
                sample = (torch.tensor(field.copy()) for field in stream.create_sample())
                *inputs, clean_luma, _ = (field[None].to(self.context.device) for field in sample)
                estimate = network(*inputs)
                stream.advance(estimate.luma[0], estimate.chroma[0])
                errors.append(F.mse_loss(estimate.luma, clean_luma))
        return ValidationResult({"psnr/clips": float(-10 * torch.stack(errors).mean().log10())})

    def compute_training_hashes(self) -> bytes:
        return compute_hashes(self._clips.scenes.pairs)

    @classmethod
    def create_example_inputs(cls, batch_size: int, height: int, width: int) -> dict[str, Tensor]:
        height, width = (size + -size % 16 for size in (height, width))
        return {
            "lumas": torch.zeros(batch_size, 4, height, width),
            "chromas": torch.zeros(batch_size, 8, height // 2, width // 2),
            "has_next": torch.zeros(batch_size, 1),
        }

    @classmethod
    def compute_export_outputs(cls, network: Any, *inputs: Tensor) -> dict[str, Tensor]:
        return vars(network(*inputs))
