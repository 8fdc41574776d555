"""`POST /api/derain`."""

import json
from collections.abc import AsyncIterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import FileResponse

from derain.server.errors import remove_paths
from derain.server.reference import describe_errors, describe_file, describe_upload
from derain.server.schemas import DerainQuery
from derain.server.service import InferenceService, create_private_directory
from derain.server.uploads import save_upload

_LAYER_TAGS = {"clean": ".derained", "rain": ".derained.rain", "input": ""}
# Proxies commonly allow 4 KB for all of a response's headers.
_MAX_NOTICES_BYTES = 3000
_RESULT_DESCRIPTION = (
    "The image. The header Derain-Notices is a JSON array of strings, such as the metadata that was dropped. "
    "Derain-Status is done, or unchanged if nothing was removed and the body is a copy of the upload."
)


def add_image_routes(router: APIRouter, service: InferenceService) -> None:
    """Register the routes that derain one image per request."""

    async def reserve_directory() -> AsyncIterator[Path]:
        """Both last until the response has been sent."""
        with service.acquire_queue_slot(), create_private_directory() as directory:
            yield Path(directory)

    @router.post(
        "/derain",
        response_class=FileResponse,
        responses=describe_file("image/*", _RESULT_DESCRIPTION)
        | describe_errors(400, 408, 413, 415, 422, 503, 507),
        openapi_extra=describe_upload("image"),
    )
    async def derain_image(
        request: Request,
        query: Annotated[DerainQuery, Query()],
        directory: Annotated[Path, Depends(reserve_directory)],
    ) -> FileResponse:
        """Returns what the command derain run would write for this image."""
        service.get_derainer(query, "image")  # rejects an unknown model before the upload is read
        upload = await save_upload(request, directory, service.settings.max_megabytes)
        output = directory / "output"
        process = partial(service.derain_upload, upload, output, query)
        output_format, result = await service.run_on_worker(request, directory, process)
        notices = encode_notices([remove_paths(notice, directory) for notice in result.notices])
        return FileResponse(
            output,
            headers={"derain-status": result.status, "derain-notices": notices},
            media_type=f"image/{output_format.name.lower()}",
            filename=upload.get_download_name(_LAYER_TAGS[query.layer], output_format),
        )


def encode_notices(notices: Sequence[str]) -> str:
    """Return a JSON array in printable ASCII. If it is too long for a header, its end is cut to "..."."""
    shown, marker = list(notices), list[str]()
    while len(encoded := json.dumps(shown + marker)) > _MAX_NOTICES_BYTES:
        last, marker = shown.pop(), ["..."]
        if len(last) > 100:
            shown.append(last[: len(last) // 2])
    return encoded
