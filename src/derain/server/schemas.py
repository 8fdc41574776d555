"""The API's query parameters and JSON responses. Their descriptions appear in the reference."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class ModelQuery(BaseModel):
    """The parameters that images and videos share."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    model: str | None = Field(None, description="A name from /api/models, which also lists the defaults.")
    strength: float = Field(1.0, ge=0, le=1, description="Scales the change, from 0 to 1 (the default).")
    dehaze: float = Field(0.0, ge=0, le=1, description="Reduces the veil of distant rain, from 0 to 1.")


class DerainQuery(ModelQuery):
    """The parameters of an image request."""

    layer: Literal["clean", "rain", "input"] = Field("clean", description="clean, rain or input (no change).")
    compare: bool = Field(False, description="Before and after, side by side.")
    format: Literal["jpeg", "jpg", "png", "webp", "tiff", "avif", "heic", "bmp"] | None = Field(
        None, description="jpeg, png, webp, tiff, avif, heic or bmp. The default is the input's."
    )


class JobQuery(ModelQuery):
    """The parameters of a video job."""

    start: float | None = Field(None, ge=0, description="Skips this many seconds.")
    duration: float | None = Field(None, gt=0, description="Processes only this many seconds.")
    steady: bool | None = Field(None, description="As --steady and --no-steady of derain run.")
    format: Literal["mp4", "mov", "mkv", "webm"] | None = Field(
        None, description="mp4, mov, mkv or webm. The default is what derain run would write."
    )
    comparison: Literal["mp4", "webm"] | None = Field(
        None, description="Also makes a before/after video for browsers: mp4 (H.264) or webm (VP9)."
    )
    source: str | None = Field(None, description="The ID of a job whose upload to reuse. Send no video.")


class JobStatus(BaseModel):
    """A video job's state. A damaged video is `failed`, and has a `result_url` for its decodable frames."""

    id: str
    status: Literal["queued", "running", "done", "failed"] = "queued"
    stage: Literal["deraining", "comparison"] = "deraining"
    frames: int = Field(default=0, description="Frames finished in this stage.")
    total_frames: int | None = None
    width: int = Field(description="Of the upright input. A mask must have this size.")
    height: int
    duration: float | None = Field(description="Of the whole input, in seconds, if its header states it.")
    error: str | None = None
    notices: list[str] = []
    result_url: str | None = None
    comparison_url: str | None = None
    expires_at: int | None = Field(default=None, description="When the files are deleted, in Unix time.")


class ErrorResponse(BaseModel):
    """The body of every error response."""

    error: str
