"""Run a detector on clean, rainy and derained versions of the same images."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from os.path import commonpath
from pathlib import Path
from random import Random
from typing import Any

from derain.datasets import Pair, find_pairs, split_source
from derain.datasets.images import RgbImage
from derain.datasets.layouts import UnknownLayoutError
from derain.detection.boxes import Box, render_panels, select_confident
from derain.detection.detectors import Detector
from derain.detection.labels import read_labels
from derain.detection.precision import compute_mean_average_precision
from derain.errors import DerainError
from derain.rain import draw_storm, render_image
from derain.utils.files import atomic_write, raise_if_exists

_Version = tuple[str, str | None]  # "clean" or "rainy", and the model that was applied, if any


class DetectionEvaluator:
    """Accumulates a detector's predictions. Call `add_pair` for each of `pairs`, then `compute_results`.

    Args:
        source: A data set of pairs, or a directory of rain-free images.
        derainers: Functions on H x W x 3 uint8 images, by model name.
        kind: The rain preset to render on rain-free images.
        seed: Determines the rendered rain, together with each image's name.
        output_directory: Where to write images with the predicted boxes, or None.
    """

    def __init__(
        self,
        source: str,
        detector: Detector,
        derainers: Mapping[str, Callable[[RgbImage], RgbImage]],
        *,
        kind: str,
        seed: int,
        output_directory: Path | None,
        overwrite: bool,
    ) -> None:
        self._detector, self._derainers = detector, derainers
        self._kind, self._seed, self._overwrite = kind, seed, overwrite
        draw_storm(kind, seed)  # rejects an unknown kind before any inference
        self.pairs = _find_pairs_or_images(source)
        self._predictions: defaultdict[_Version, list[list[Box]]] = defaultdict(list)
        self._ground_truth: list[list[Box]] = []
        self.notices: list[str] = []
        self._labels = self._read_labels(split_source(source)[1])
        root = commonpath([Path(pair.rainy).parent for pair in self.pairs])
        names = {pair: f"{Path(pair.rainy).relative_to(root)}.boxes.jpg" for pair in self.pairs}
        self._output_paths = {pair: output_directory / names[pair] for pair in names if output_directory}
        for path in () if overwrite else self._output_paths.values():
            raise_if_exists(path)

    def add_pair(self, pair: Pair) -> None:
        """Run the detector on every version of one pair."""
        rainy, clean = pair.read()
        if pair.is_rain_free:
            rng = Random(f"{self._seed} {Path(pair.clean).stem}".encode(errors="surrogatepass"))
            rainy, clean = render_image(clean, draw_storm(self._kind, rng.getrandbits(48)))
        images: dict[_Version, RgbImage] = {("clean", None): clean, ("rainy", None): rainy}
        for model, derainer in self._derainers.items():
            images |= {("rainy", model): derainer(rainy), ("clean", model): derainer(clean)}
        panels = {}
        for (name, applied_model), image in images.items():
            self._predictions[name, applied_model].append(boxes := self._detector(image))
            if name == "rainy" or not applied_model:
                panels[applied_model or name] = image, boxes

        if self._labels is None:
            self._ground_truth.append(select_confident(self._predictions["clean", None][-1]))
        else:
            self._ground_truth.append([box.scale(*clean.shape[:2]) for box in self._labels[pair]])
        if path := self._output_paths.get(pair):
            with atomic_write(path, overwrite=self._overwrite) as temporary_path:
                render_panels(panels).save(temporary_path, "JPEG", quality=92)

    def compute_results(self) -> list[dict[str, Any]]:
        """Return one record per version. `won_back` is the recovered fraction of the mAP lost to rain."""
        if not any(self._ground_truth):
            raise DerainError(f"{self._detector.name} detects nothing in the clean images; mAP is undefined")
        compute_map = partial(compute_mean_average_precision, self._ground_truth)
        scores = {version: compute_map(boxes) for version, boxes in self._predictions.items()}
        rainy_map = scores["rainy", None][0]
        loss = scores["clean", None][0] - rainy_map
        return [
            {
                "detector": self._detector.name,
                "against": "clean detections" if self._labels is None else "labels",
                "rain": f"rendered, {self._kind}" if self.pairs[0].is_rain_free else "the set's own",
                "photos": name,
                "model": model or "input",
                "map": mean_ap,
                "map50": mean_ap50,
                "won_back": (mean_ap - rainy_map) / loss if model and name == "rainy" and loss > 0 else None,
            }
            for (name, model), (mean_ap, mean_ap50) in scores.items()
        ]

    def _read_labels(self, directory: Path) -> dict[Pair, list[Box]] | None:
        name, supported = self._detector.name, set(self._detector.labels)
        labels = read_labels([Path(pair.clean) for pair in self.pairs], directory)
        classes = {box.label for boxes in labels for box in boxes}
        if unsupported := ", ".join(sorted(classes - supported)):
            self.notices.append(f"ignoring labels of classes that {name} does not detect: {unsupported}")
        filtered = [[box for box in boxes if box.label in supported] for boxes in labels]
        return dict(zip(self.pairs, filtered, strict=True)) if any(filtered) else None


def _find_pairs_or_images(source: str) -> list[Pair]:
    try:
        return find_pairs(source)
    except UnknownLayoutError:
        pairs = [pair for pair in find_pairs(f"dry:{source}") if not pair.clean.endswith(".boxes.jpg")]
    if not pairs:
        raise DerainError(f"{source}: contains only .boxes.jpg outputs")
    return pairs
