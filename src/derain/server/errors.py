"""Translate processing errors into HTTP errors that reveal no path on the server."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from starlette.exceptions import HTTPException

from derain.errors import OUT_OF_MEMORY, DerainError, TooLargeError, UsageError, describe_error
from derain.media.formats import (
    CAMERA_RAW_REASON,
    HEIC,
    IMAGE_FORMAT_NAMES,
    IMAGE_FORMATS,
    Format,
    detect_format,
)

INTERNAL_ERROR = "internal server error; the server's log has the traceback"


def list_image_formats() -> list[str]:
    """Return the names of the image formats that this installation reads."""
    return [entry.name for entry in IMAGE_FORMATS if entry is not HEIC or find_spec("pillow_heif")]


def remove_paths(message: str, directory: Path) -> str:
    """Replace the paths in a request's `directory` with "the upload", "the mask" or "the result"."""
    names = {"input": "the upload", "mask": "the mask"}
    pattern = rf"(?:mask )?{re.escape(str(directory))}[/\\]?(\w*)[\w./\\-]*"
    message = re.sub(pattern, lambda match: names.get(match[1], "the result"), message)
    return message.removeprefix("the upload: ")


@contextmanager
def translate_errors(directory: Path) -> Iterator[None]:
    """Raise any error in the block as an HTTPException, unless it is an unexpected OSError."""
    try:
        yield
    except HTTPException:
        raise
    except Exception as error:  # decoders raise every type of exception on malformed input
        message = remove_paths(describe_error(error), directory)
        if isinstance(error, OSError) and error.errno not in (None, errno.ENOSPC):
            raise
        raise HTTPException(_get_status(error, message), message) from None


def _get_status(error: Exception, message: str) -> int:
    if isinstance(error, OSError) and error.errno:
        return 507
    if message.endswith(OUT_OF_MEMORY):
        return 500
    if message.endswith(CAMERA_RAW_REASON):
        return 415
    return 413 if isinstance(error, TooLargeError) else 400 if isinstance(error, UsageError) else 422


def detect_upload_format(path: Path, *, expects_video: bool) -> Format:
    """Return the upload's format. Raises 415 if it is unsupported, or belongs to the other endpoint."""
    try:
        file_format = detect_format(path)
    except DerainError as error:
        message = str(error).replace(IMAGE_FORMAT_NAMES, ", ".join(list_image_formats()))
        raise HTTPException(415 if path.stat().st_size else 400, message) from None
    if file_format.muxer and not expects_video:
        raise HTTPException(415, "the upload is a video; send it to /api/jobs")
    if expects_video and not file_format.muxer:
        raise HTTPException(415, "the upload is an image; send it to /api/derain")
    return file_format
