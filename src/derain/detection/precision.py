"""COCO's mean average precision, through pycocotools."""

import contextlib
import io
from collections.abc import Sequence

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from derain.detection.boxes import Box

_Boxes = Sequence[Sequence[Box]]  # one sequence per image


def compute_mean_average_precision(ground_truth: _Boxes, predictions: _Boxes) -> tuple[float, float]:
    """Return mAP in percent: averaged over IoU thresholds 0.5 to 0.95, and at IoU 0.5."""
    labels = sorted({box.label for boxes in ground_truth for box in boxes})
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_to_coco(ground_truth, labels), _to_coco(predictions, labels), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return 100 * float(evaluation.stats[0]), 100 * float(evaluation.stats[1])


def _to_coco(images: _Boxes, labels: list[str]) -> COCO:
    boxes = [(image, box) for image, boxes in enumerate(images) for box in boxes if box.label in labels]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(len(images))],
        "categories": [{"id": index} for index in range(len(labels))],
        "annotations": [
            {
                "id": index,
                "image_id": image,
                "category_id": labels.index(box.label),
                "bbox": [box.left, box.top, box.right - box.left, box.bottom - box.top],
                "area": (box.right - box.left) * (box.bottom - box.top),
                "score": box.confidence,
                "iscrowd": 0,
            }
            for index, (image, box) in enumerate(boxes, 1)  # pycocotools treats annotation ID 0 as unmatched
        ],
    }
    coco.createIndex()
    return coco
