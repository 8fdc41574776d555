"""The default task: supervised training of an image-to-image network."""

from collections.abc import Generator, Iterator, Sequence
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from derain.datasets import Pair, find_pairs, get_dataset_names
from derain.datasets.leakage import compute_hashes
from derain.errors import UsageError
from derain.evaluation.metrics import compute_psnr, compute_studio_luma
from derain.evaluation.scores import compute_scores
from derain.networks import Estimate, Network
from derain.training.data.batches import PairedBatches, RenderedBatches
from derain.training.data.loader import Batches, load_batches, open_batches
from derain.training.data.mixed import MixedBatches
from derain.training.finetuning import MIN_PAIRS, apply_raindrop_stage, limit_pixels, split_pairs
from derain.training.tasks.base import Forward, Losses, Task, ValidationResult
from derain.training.validation import create_image_function, to_uint8_image

# Far past any run's last step, so that no training batch equals the validation crops.
_VALIDATION_STEP = 10**12


class ImageBatch(NamedTuple):
    """Two N x 3 x H x W tensors in [0, 1]."""

    rainy: Tensor
    clean: Tensor


class ImageTask(Task):
    """L1 loss on crops of pairs or of rendered rain; PSNR and SSIM; exports `rainy` to `clean`."""

    batch_class = ImageBatch
    unsupported_data_keys: ClassVar[tuple[str, ...]] = ("clips",)
    rendered_batches_class: ClassVar[type[RenderedBatches]] = RenderedBatches
    paired_batches_class: ClassVar[type[PairedBatches]] = PairedBatches

    def open_data(self) -> int:
        recipe, data = self.recipe, self.recipe.data
        names = get_dataset_names(data.validation)
        self.datasets = {name: find_pairs(source) for source, name in names.items()}
        if data.source == "pairs":
            self._pairs: Sequence[Pair] = self._open_training_pairs()
            inputs = apply_raindrop_stage(self._pairs, self.raindrop_network)
            self.batches = open_batches(recipe, self.context, self.paired_batches_class, pairs=inputs)
        else:
            self.batches = self._open_rendered_batches()
            self._pairs = self.batches.pairs
        for pair in (pair for pairs in self.datasets.values() for pair in pairs):
            pair.read()  # fail on an unreadable file now, not at the first validation
        self._crops = self.batches.get_batch(_VALIDATION_STEP, max(recipe.training.crops))
        return len(self.batches)

    def _open_rendered_batches(self) -> Batches:
        if not self.recipe.data.pairs:
            return open_batches(self.recipe, self.context, self.rendered_batches_class)
        pairs = [pair for directory in self.recipe.data.pairs for pair in find_pairs(directory)]
        return open_batches(
            self.recipe,
            self.context,
            MixedBatches,
            pairs=apply_raindrop_stage(pairs, self.raindrop_network),
            rendered_class=self.rendered_batches_class,
            paired_class=self.paired_batches_class,
        )

    def _open_training_pairs(self) -> list[Pair]:
        pairs = [pair for directory in self.recipe.data.folders for pair in find_pairs(directory)]
        if self.datasets or not self.holds_out_pairs or not pairs:
            return pairs
        training_pairs, held_out = split_pairs(pairs)
        if held_out:
            self.datasets["held-out"] = held_out = limit_pixels(held_out)
            self.validation_notice = (
                f"training on {len(training_pairs)} of {len(pairs)} pairs, and validating on {len(held_out)} "
                "held-out ones; pass --validate to train on all"
            )
        else:
            rainy_pairs = [pair for pair in pairs if not pair.is_rain_free]
            self.datasets["training-pairs"] = limit_pixels(rainy_pairs or pairs)
            self.validation_notice = (
                f"too few pairs to hold any out (the minimum is {MIN_PAIRS}), so the scores are on the "
                "training pairs and overstate the gain; pass --validate with other pairs"
            )
        return training_pairs

    def load_batches(self, requests: Iterator[tuple[int, int]]) -> Generator[tuple[Tensor, ...], None, None]:
        return load_batches(self.batches, requests, self.recipe, self.context)

    def compute_losses(self, forward: Forward, batch: ImageBatch, step: int) -> Losses:
        return {"l1": F.l1_loss(forward(batch.rainy).clean, batch.clean)}

    def validate(self, network: Network) -> ValidationResult:
        derain = create_image_function(network, self.raindrop_network)
        rainy, clean = (list(map(to_uint8_image, crops)) for crops in self._crops)
        outputs = list(map(derain, rainy))
        lumas = (map(compute_studio_luma, images) for images in (outputs, clean))
        metrics = {"psnr/crops": fmean(map(compute_psnr, *lumas))}
        for name, pairs in self.datasets.items():
            (row,) = compute_scores(name, pairs, {"run": derain})
            psnr = row.psnr_median if all(pair.is_rain_free for pair in pairs) else row.psnr
            metrics |= {f"psnr/{name}": psnr, f"ssim/{name}": row.ssim}
        return ValidationResult(metrics, np.vstack([np.hstack(row[:8]) for row in (rainy, outputs, clean)]))

    def compute_training_hashes(self) -> bytes:
        return compute_hashes(self._pairs)

    @classmethod
    def compute_export_outputs(cls, network: Any, *inputs: Tensor) -> dict[str, Tensor]:
        (rainy,) = inputs
        outputs = cls.select_outputs(network(network.pad_input(rainy)))
        return {name: output[:, :, : rainy.shape[2], : rainy.shape[3]] for name, output in outputs.items()}

    @classmethod
    def select_outputs(cls, estimate: Any) -> dict[str, Tensor]:
        """Name the N x C x H x W tensors of the network's output that the ONNX graph returns."""
        if not isinstance(estimate, Estimate):
            raise UsageError(f"forward must return a derain.networks.Estimate, not {type(estimate).__name__}")
        return {"clean": estimate.clean} | ({} if estimate.rain is None else {"rain": estimate.rain})
