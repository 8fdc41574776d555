"""Read YOLO labels: one text file per image, with one object per line."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from derain.detection.boxes import Box
from derain.errors import DerainError

# In index order, for a data set that does not name its classes.
COCO_CLASSES = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat", "traffic light",
    "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse", "sheep", "cow",
    "elephant", "bear", "zebra", "giraffe", "backpack", "umbrella", "handbag", "tie", "suitcase", "frisbee",
    "skis", "snowboard", "sports ball", "kite", "baseball bat", "baseball glove", "skateboard", "surfboard",
    "tennis racket", "bottle", "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple",
    "sandwich", "orange", "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch",
    "potted plant", "bed", "dining table", "toilet", "tv", "laptop", "mouse", "remote", "keyboard",
    "cell phone", "microwave", "oven", "toaster", "sink", "refrigerator", "book", "clock", "vase",
    "scissors", "teddy bear", "hair drier", "toothbrush",
)  # fmt: skip
# Darknet's spellings of COCO's classes.
_CLASS_ALIASES = {
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "sofa": "couch",
    "pottedplant": "potted plant",
    "diningtable": "dining table",
    "tvmonitor": "tv",
}


def read_labels(image_paths: Sequence[Path], root: Path) -> list[list[Box]]:
    """Return each image's boxes in normalized coordinates, or [] if no image has a label file.

    An image without a label file has no objects. `root` is the data set's directory.
    """
    files = [_find_label_file(image_path) for image_path in image_paths]
    if not any(files):
        return []
    config = _read_config(root)
    names = config.get("names", COCO_CLASSES)
    names = names if isinstance(names, dict) else {str(index): name for index, name in enumerate(names)}
    return [_read_boxes(file, names, "kpt_shape" in config) if file else [] for file in files]


def _find_label_file(image_path: Path) -> Path | None:
    parts = image_path.absolute().with_suffix(".txt").parts
    candidates = [Path(*parts)] + [
        Path(*parts[:index], "labels", *parts[index + 1 :])
        for index in reversed(range(len(parts)))
        if parts[index] in ("images", "target")
    ]
    return next(filter(os.path.lexists, candidates), None)


def _read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DerainError(f"{file}: not UTF-8 text; save it as UTF-8") from None


def _read_config(root: Path) -> dict[str, Any]:
    """Read a YAML file or class list in `root`, or in the parent of an images/ directory above it."""
    parts = root.absolute().parts
    for directory in [root, *(Path(*parts[:index]) for index, part in enumerate(parts) if part == "images")]:
        for file in sorted([*directory.glob("[!.]*.yaml"), *directory.glob("[!.]*.yml")]):
            try:
                # BaseLoader keeps every scalar a string, so that a class may be named `no` or `1`.
                config = yaml.load(_read_text(file), yaml.BaseLoader)
            except yaml.YAMLError as error:
                raise DerainError(f"{file}: invalid YAML: {' '.join(str(error).split())}") from None
            except (RecursionError, ValueError, OverflowError):
                raise DerainError(f"{file}: invalid YAML: nested too deeply, or an invalid escape") from None
            if isinstance(config, dict) and isinstance(config.get("names"), dict | list):
                return config
        for pattern in ("classes.txt", "labels/classes.txt", "[!.]*.names"):
            for file in directory.glob(pattern):
                if names := _read_text(file).splitlines():
                    return {"names": names}
    return {}


def _read_boxes(file: Path, names: dict[str, Any], has_keypoints: bool) -> list[Box]:
    boxes = []
    for line_number, line in enumerate(_read_text(file).splitlines(), 1):
        if not (fields := line.split()):
            continue
        try:
            class_index, *values = map(float, fields[:5] if has_keypoints else fields)
            bounds = _compute_bounds(values)
        except ValueError:
            raise DerainError(
                f"{file}, line {line_number}: expected a class index, a box or a polygon, and optionally "
                "a confidence, with all but the index from 0 to 1"
            ) from None
        if not isinstance(name := names.get(f"{class_index:g}"), str):
            raise DerainError(
                f"{file}, line {line_number}: class {fields[0]} has no name in classes.txt or YAML"
            )
        name = name.strip().lower()
        boxes.append(Box(_CLASS_ALIASES.get(name, name), *bounds))
    return boxes


def _compute_bounds(values: list[float]) -> tuple[float, float, float, float]:
    """Return left, top, right and bottom. With an odd count, the last value is an unused confidence."""
    if len(values) < 4 or not all(-0.01 <= value <= 1.01 for value in values):
        raise ValueError
    xs, ys = values[:-1:2], values[1::2]
    if len(xs) > 2:
        return min(xs), min(ys), max(xs), max(ys)
    (x, width), (y, height) = xs, ys
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
