"""The ASGI application: the page, the reference, and the API's routes."""

import errno
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from derain.catalog import SAMPLE
from derain.server.auth import AuthMiddleware, create_error_response
from derain.server.errors import INTERNAL_ERROR, list_image_formats
from derain.server.image_routes import add_image_routes
from derain.server.job_routes import add_job_routes
from derain.server.jobs import JobManager
from derain.server.reference import describe_errors, render_reference
from derain.server.service import InferenceService

_PAGE_DIRECTORY = Path(__file__).with_name("page")
_LIMITS = ("queue", "max_megabytes", "max_megapixels", "storage_megabytes", "keep_minutes")


def create_app(service: InferenceService, jobs: JobManager) -> AuthMiddleware:
    """Return the ASGI application."""
    settings = service.settings
    # FastAPI's own documentation pages load their scripts from other hosts.
    app = FastAPI(title="derain", version=version("derain"), docs_url=None, redoc_url=None)
    # The dependency only documents the token; AuthMiddleware checks it.
    dependencies = [Depends(HTTPBearer(auto_error=False))] if settings.token else []
    api = APIRouter(prefix="/api", dependencies=dependencies, responses=describe_errors(401, 403))
    add_image_routes(api, service)
    add_job_routes(api, jobs)

    @api.get("/models", response_description="The models.")
    async def list_models() -> list[dict[str, Any]]:
        """The models that a request may name, each with its card. The default for images is first."""
        defaults = service.default_models
        return [
            {"name": name, "default_for": [key for key in defaults if defaults[key] == name]}
            | derainer.card.summary()
            for name, derainer in service.derainers.items()
        ]

    app.include_router(api)
    formats = list_image_formats()

    @app.get("/api/health", response_description="The server is running.")
    async def get_health() -> dict[str, Any]:
        """The number of queue slots in use, the limits, and the image formats. It requires no token."""
        limits = {key: getattr(settings, key) for key in _LIMITS}
        return {"status": "ok", "queued": service.queued, **limits, "image_formats": formats}

    @app.get("/docs", include_in_schema=False)
    async def get_reference() -> HTMLResponse:
        return HTMLResponse(render_reference(app.openapi()))

    @app.get("/", include_in_schema=False)
    async def get_page() -> FileResponse:
        return FileResponse(_PAGE_DIRECTORY / "index.html")

    @app.get("/sample.jpg", include_in_schema=False)
    async def get_sample() -> FileResponse:
        return FileResponse(SAMPLE)

    app.mount("/page", StaticFiles(directory=_PAGE_DIRECTORY))
    for error_type in (HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(error_type, _handle_error)
    return AuthMiddleware(app, settings)


async def _handle_error(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        problems = [f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors()]
        return create_error_response(400, "; ".join(problems))
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return create_error_response(507, "the server's disk is full")
    return create_error_response(500, INTERNAL_ERROR)
