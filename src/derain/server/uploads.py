"""Save a request's raw body or multipart files to disk, within the size limit."""

import asyncio
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message

from derain.media.formats import Format
from derain.server import timeouts
from derain.utils.tables import escape_control_characters


@dataclass
class Upload:
    """A request's files on disk. `path` is an empty file if none was sent; `filename` is the client's."""

    path: Path
    filename: str = ""
    mask_path: Path | None = None

    def get_download_name(self, tag: str, output_format: Format) -> str:
        """Return the client's filename with `tag` after its stem, and an extension of `output_format`."""
        name = PurePosixPath(self.filename or ("video" if output_format.muxer else "photo"))
        extensions = output_format.suffixes
        return name.stem + tag + (name.suffix if name.suffix.lower() in extensions else extensions[0])


async def save_upload(request: Request, directory: Path, max_megabytes: float) -> Upload:
    """Save the request's files in `directory`. Raises 413 beyond `max_megabytes`, and 408 if too slow."""
    too_large = HTTPException(413, f"the upload exceeds the limit of {max_megabytes:g} MB")
    remaining_bytes = max_megabytes * 1e6
    timeout: float = timeouts.HEADER_TIMEOUT_SECONDS
    if int(request.headers.get("content-length", 0)) > remaining_bytes:
        raise too_large

    async def receive_chunk() -> Message:
        nonlocal remaining_bytes, timeout
        started_at = time.monotonic()  # only time spent waiting for the client counts against it
        message = await asyncio.wait_for(request.receive(), timeout)
        byte_count = len(message.get("body", b""))
        timeout = timeouts.extend_timeout(timeout - (time.monotonic() - started_at), byte_count)
        remaining_bytes -= byte_count
        if remaining_bytes < 0:
            raise too_large
        return message

    is_form = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
    save = _save_form if is_form else _save_body
    try:
        return await save(Request(request.scope, receive_chunk), directory)
    except (TimeoutError, ClientDisconnect):
        message = f"the upload stalled, or was slower than {timeouts.MIN_BYTES_PER_SECOND} bytes per second"
        raise HTTPException(408, message, {"connection": "close"}) from None


async def _save_body(request: Request, directory: Path) -> Upload:
    with (directory / "input").open("wb") as file:
        async for chunk in request.stream():
            file.write(chunk)
    return Upload(directory / "input")


async def _save_form(request: Request, directory: Path) -> Upload:
    async with request.form(max_files=2, max_fields=8) as form:
        files = [(name, part) for name, part in form.multi_items() if isinstance(part, UploadFile)]
        if len(files) < len(form.multi_items()):
            problem = "must contain only files" if files else "contains no file"
            raise HTTPException(400, f"the form {problem}; pass options in the URL, as ?model=fast")
        if len({name == "mask" for name, _ in files}) < len(files):
            raise HTTPException(400, "the form may contain one input file, and one file in the field mask")
        upload = Upload(directory / "input")
        for name, part in files:
            filename = escape_control_characters(re.split(r"[/\\]", part.filename or "")[-1])[-200:]
            # A few formats, camera raw among them, are recognized by their extension.
            extension = match[0] if (match := re.search(r"\.[A-Za-z0-9]{1,5}$", filename)) else ""
            if name == "mask":
                path = upload.mask_path = directory / f"mask{extension}"
            else:
                path = upload.path = directory / f"input{extension}"
                upload.filename = filename
            with path.open("wb") as file:
                await run_in_threadpool(shutil.copyfileobj, part.file, file)
    upload.path.touch()
    return upload
