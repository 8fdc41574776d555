"""Score deraining methods on data sets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean, median
from typing import Any, NamedTuple, Protocol

from derain.datasets.images import RgbImage
from derain.datasets.outputs import OutputDirectory
from derain.errors import DerainError
from derain.evaluation.metrics import PROTOCOLS, WINDOW, compute_harm

INPUT = "input"  # the model name of the row that scores the rainy images themselves

Method = Callable[[RgbImage], RgbImage] | OutputDirectory


class Sample(Protocol):
    """A pair on disk or a frame of a clip. `rainy` names it, and `read` returns the input and the target."""

    @property
    def rainy(self) -> str: ...

    def read(self) -> tuple[RgbImage, RgbImage]: ...


class ImageScore(NamedTuple):
    """One image's PSNR in dB, SSIM, harm in levels and optional LPIPS."""

    image: str
    psnr: float
    ssim: float
    lpips_vgg: float | None
    harm: float


class ScoreRow(NamedTuple):
    """One method's scores on one data set under one protocol. `psnr` and `ssim` are means over images."""

    dataset: str
    model: str
    protocol: str
    per_image: tuple[ImageScore, ...]

    @property
    def psnr(self) -> float:
        return fmean(score.psnr for score in self.per_image)

    @property
    def ssim(self) -> float:
        return fmean(score.ssim for score in self.per_image)

    @property
    def psnr_median(self) -> float:
        return median(score.psnr for score in self.per_image)

    def get_summary(self) -> dict[str, Any]:
        """Return the record that `derain eval --json` prints."""
        distances = [score.lpips_vgg for score in self.per_image if score.lpips_vgg is not None]
        return self._make_record(
            psnr=self.psnr,
            ssim=self.ssim,
            lpips_vgg=fmean(distances) if distances else None,
            psnr_median=self.psnr_median,
            psnr_worst=min(score.psnr for score in self.per_image),
            images=len(self.per_image),
            harm=fmean(score.harm for score in self.per_image),
        )

    def get_image_records(self) -> list[dict[str, Any]]:
        """Return the records that `--per-image` prints."""
        return [self._make_record(**score._asdict()) for score in self.per_image]

    def _make_record(self, **values: Any) -> dict[str, Any]:
        record = {"dataset": self.dataset, "model": self.model, "protocol": self.protocol, **values}
        return {key: value for key, value in record.items() if value is not None}


def identity(rainy: RgbImage) -> RgbImage:
    """The method of the `INPUT` row."""
    return rainy


def compute_scores(
    dataset: str,
    samples: Iterable[Sample],
    methods: Mapping[str, Method],
    protocols: Sequence[str] = ("y",),
    lpips: Callable[[RgbImage, RgbImage], float] | None = None,
    on_sample: Callable[[str, RgbImage, dict[str, RgbImage]], None] | None = None,
) -> list[ScoreRow]:
    """Return one row per protocol and method.

    Args:
        dataset: The data set's name in the rows.
        samples: Pairs of H x W x 3 uint8 images, at least 11 x 11.
        methods: The methods, by their name in the rows.
        protocols: Keys of `PROTOCOLS`.
        lpips: Computes the LPIPS distance between an output and its target.
        on_sample: Called for each sample in order, with `dataset`, the target and each method's output.
    """
    scores: dict[tuple[str, str], list[ImageScore]] = {(m, p): [] for p in protocols for m in methods}
    for sample in samples:
        rainy, clean = sample.read()
        if min(clean.shape[:2]) < WINDOW:
            raise DerainError(f"{sample.rainy}: SSIM needs at least {WINDOW}x{WINDOW} pixels")
        outputs = {
            name: method.read(sample.rainy, rainy) if isinstance(method, OutputDirectory) else method(rainy)
            for name, method in methods.items()
        }
        if on_sample:
            on_sample(dataset, clean, outputs)
        for name, output in outputs.items():
            try:
                distance = lpips(output, clean) if lpips else None
            except DerainError as error:
                raise DerainError(f"{sample.rainy}: {error}") from None
            harm = compute_harm(output, rainy, clean)
            for protocol in dict.fromkeys(protocols):
                psnr, ssim = PROTOCOLS[protocol](output, clean)
                scores[name, protocol].append(ImageScore(sample.rainy, psnr, ssim, distance, harm))
    return [ScoreRow(dataset, *key, tuple(per_image)) for key, per_image in scores.items()]
