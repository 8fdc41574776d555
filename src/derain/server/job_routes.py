"""The routes under `/api/jobs`, for video."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import FileResponse
from starlette.exceptions import HTTPException

from derain.server.jobs import JobManager
from derain.server.reference import describe_errors, describe_file, describe_upload
from derain.server.schemas import JobQuery, JobStatus

JobId = Annotated[str, Path(description="The id that POST /api/jobs returned.")]

_MEDIA_TYPES = {
    ".mp4": "video/mp4",
    ".mov": "video/quicktime",
    ".mkv": "video/matroska",
    ".webm": "video/webm",
}
_FILE_RESPONSES = describe_file("video/*", "The video. Range requests work.") | describe_errors(404, 409)


def add_job_routes(router: APIRouter, jobs: JobManager) -> None:
    """Register the routes of video jobs."""

    @router.post(
        "/jobs",
        status_code=202,
        response_description="The job is queued. Location is the URL of its status.",
        responses=describe_errors(400, 404, 408, 413, 415, 422, 503, 507),
        openapi_extra=describe_upload("video"),
    )
    async def create_job(
        request: Request, response: Response, query: Annotated[JobQuery, Query()]
    ) -> JobStatus:
        """Starts deraining a video. For a quick preview pass a duration of at most 10 seconds."""
        job = await jobs.create_job(request, query)
        response.headers["location"] = f"/api/jobs/{job.status.id}"
        return job.status

    @router.get("/jobs/{job_id}", response_description="The job.", responses=describe_errors(404))
    async def get_job(job_id: JobId) -> JobStatus:
        """The status (queued, running, done or failed) and the frames finished in the current stage
        (deraining, then comparison). A damaged video is failed, and has a result with its decodable frames.
        The job and its files are deleted at expires_at, in Unix time.
        """
        return jobs.get_job(job_id).status

    @router.get("/jobs/{job_id}/result", response_class=FileResponse, responses=_FILE_RESPONSES)
    async def get_job_result(job_id: JobId) -> FileResponse:
        """Returns what the command derain run would write for this video."""
        job = jobs.get_job(job_id)
        if not job.status.result_url:
            raise HTTPException(409, f"the job has no result; its status is {job.status.status}")
        return FileResponse(
            job.result_path,
            media_type=_MEDIA_TYPES.get(job.result_path.suffix, "application/octet-stream"),
            filename=job.upload.get_download_name(".derained", job.output_format),
        )

    @router.get("/jobs/{job_id}/comparison", response_class=FileResponse, responses=_FILE_RESPONSES)
    async def get_job_comparison(job_id: JobId) -> FileResponse:
        """The input and the result side by side, each at most 1920x1080, if the job set comparison."""
        job = jobs.get_job(job_id)
        if not job.status.comparison_url:
            raise HTTPException(409, f"the job has no comparison; its status is {job.status.status}")
        path = job.comparison_path
        return FileResponse(path, media_type=_MEDIA_TYPES[path.suffix], filename=path.name)

    @router.delete(
        "/jobs/{job_id}", status_code=204, response_description="Deleted.", responses=describe_errors(404)
    )
    async def delete_job(job_id: JobId) -> None:
        """Cancels the job if it is unfinished, and deletes its files."""
        await jobs.delete_job(job_id)
