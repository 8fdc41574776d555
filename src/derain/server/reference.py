"""The API's OpenAPI descriptions, and their rendering as a page that loads nothing from other hosts."""

import tomllib
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

from derain.server.schemas import ErrorResponse

Responses = dict[int | str, dict[str, Any]]

EXAMPLES_PATH = Path(__file__).with_name("examples.toml")

_BINARY = {"type": "string", "format": "binary"}
_ERRORS = {
    400: "An invalid option or mask, an unknown model, or no file.",
    401: "The server has a token, and the request lacks it.",
    403: "An unknown Host header, or a cross-origin request.",
    404: "No such job. It may have expired.",
    408: "The upload stalled or was too slow.",
    409: "The job has no such file, or not yet.",
    413: "The upload's size or pixel count exceeds the server's limit.",
    415: "A format that this endpoint does not take, such as camera raw.",
    422: "A file that is corrupt or cannot be processed without loss, or a mask of another size.",
    503: "The queue is full. Retry-After gives the seconds to wait.",
    507: "The server's disk, or its storage for video jobs, is full.",
}
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1"><title>derain API</title>
<link rel="icon" href="page/icon.svg"><link rel="stylesheet" href="page/base.css"><main class="prose">
<h1>derain API</h1><p><a href="./">The page</a> uses this API.
For tools: <a href="openapi.json">openapi.json</a>.
An error is JSON, as <code>{"error": "its cause"}</code>.</p>
<p>In the examples, <code>$URL</code> is this server's address and <code>$ID</code> is a job's ID.
If the server has a token, add <code>-H "Authorization: Bearer $DERAIN_TOKEN"</code>.</p>"""


def describe_errors(*statuses: int) -> Responses:
    """Return the OpenAPI responses for error statuses. `default` replaces FastAPI's unused 422 schema."""
    errors: dict[int | str, str] = {status: _ERRORS[status] for status in statuses}
    errors["default"] = "Any other error."
    return {status: {"description": text, "model": ErrorResponse} for status, text in errors.items()}


def describe_file(media_type: str, description: str) -> Responses:
    """Return the OpenAPI response for a file download."""
    return {200: {"description": description, "content": {media_type: {"schema": _BINARY}}}}


def describe_upload(noun: str) -> dict[str, Any]:
    """Return the OpenAPI request body of an endpoint that takes an image or a video."""
    form = {"type": "object", "properties": {"file": _BINARY, "mask": _BINARY}}
    description = (
        f"Send the {noun} as the whole body, or as a form's file. The form's optional field mask is an image "
        "of the same upright size: white is derained, black is kept, and gray scales the change."
    )
    content = {"application/octet-stream": {"schema": _BINARY}, "multipart/form-data": {"schema": form}}
    return {"requestBody": {"description": description, "content": content}}


def render_reference(schema: dict[str, Any]) -> str:
    """Return the HTML reference for an OpenAPI `schema`, with the examples of examples.toml."""
    examples = tomllib.loads(EXAMPLES_PATH.read_text("utf-8"))
    parts = [_HEAD]
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            title = f"{method.upper()} {path}"
            parts += _render_operation(title, operation, examples[title])
    return "".join(parts) + "</main></html>"


def _render_operation(title: str, operation: dict[str, Any], examples: list[dict[str, str]]) -> Iterator[str]:
    body = operation.get("requestBody", {}).get("description", "")
    yield f"<h2><code>{escape(title)}</code></h2><p>{escape(operation['description'])} {escape(body)}</p>"
    for example in examples:
        for name, text in example.items():
            yield f"<h3>Example {name}</h3><pre>{escape(text.strip())}</pre>"
    query = {
        f"?{field['name']}": field for field in operation.get("parameters", []) if field["in"] == "query"
    }
    statuses = {status: value for status, value in sorted(operation["responses"].items()) if status.isdigit()}
    for heading, terms in (("Parameters", query), ("Statuses", statuses)):
        if terms:
            yield f"<h3>{heading}</h3><dl>"
            for term, meaning in terms.items():
                yield f"<dt><code>{escape(term)}</code></dt><dd>{escape(meaning['description'])}</dd>"
            yield "</dl>"
