"""The pretrained detectors: DETR for objects, MTCNN for faces."""

import os
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

import torch
from PIL import Image

from derain.datasets.images import RgbImage
from derain.detection.boxes import Box
from derain.errors import DerainError

_DETR_REPOSITORY = "facebook/detr-resnet-50"
_ALLOW_PICKLE = "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"


class Detector(Protocol):
    """Maps an H x W x 3 uint8 image to boxes in pixels. `labels` lists the classes that it detects."""

    name: str
    labels: list[str]

    def __call__(self, image: RgbImage) -> list[Box]: ...


def _get_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


class ObjectDetector:
    """DETR with a ResNet-50 backbone, from the directory `weights` or else the Hugging Face hub."""

    name = "DETR"

    def __init__(self, weights: Path | None = None) -> None:
        import timm  # noqa: F401  # fail here if it is missing, not inside from_pretrained
        from transformers import AutoImageProcessor, DetrForObjectDetection, logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        if weights and not weights.is_dir():
            raise DerainError(f"{weights}: no such directory")
        source = str(weights or _DETR_REPOSITORY)
        try:
            with warnings.catch_warnings(action="ignore"):
                self._processor = AutoImageProcessor.from_pretrained(source)
                model, load_info = DetrForObjectDetection.from_pretrained(
                    source, use_safetensors=True, output_loading_info=True
                )
            if load_info["missing_keys"]:
                raise ValueError("the checkpoint has missing keys")
        except (OSError, ValueError) as error:
            raise DerainError(
                f"{source}: no DETR weights ({str(error).splitlines()[0]}); "
                f"point --detector-weights at a copy of {_DETR_REPOSITORY}"
            ) from None
        self._model = model.to(_get_device()).eval()
        self.labels = list(model.config.id2label.values())

    @torch.no_grad()
    def __call__(self, image: RgbImage) -> list[Box]:
        inputs = self._processor(images=Image.fromarray(image), return_tensors="pt").to(_get_device())
        (predictions,) = self._processor.post_process_object_detection(
            self._model(**inputs), threshold=0, target_sizes=[image.shape[:2]]
        )
        names = self._model.config.id2label
        rows = zip(*(predictions[key].tolist() for key in ("labels", "boxes", "scores")), strict=True)
        return [Box(names[label], x0, y0, x1, y1, score) for label, (x0, y0, x1, y1), score in rows]


class FaceDetector:
    """MTCNN, with the weights in `facenet-pytorch`."""

    name = "MTCNN"

    def __init__(self) -> None:
        from facenet_pytorch import MTCNN

        # MTCNN loads only its package's own files, whose legacy format PyTorch 2.16 rejects by default.
        with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
            if _ALLOW_PICKLE not in os.environ:
                os.environ[_ALLOW_PICKLE] = "1"
                stack.callback(os.environ.pop, _ALLOW_PICKLE)
            self._model, self.labels = MTCNN(keep_all=True, device=_get_device()), ["face"]

    def __call__(self, image: RgbImage) -> list[Box]:
        if min(image.shape[:2]) <= self._model.min_face_size:
            return []
        boxes, scores = self._model.detect(image)
        if boxes is None:
            return []
        return [Box("face", *map(float, (*box, score))) for box, score in zip(boxes, scores, strict=True)]
