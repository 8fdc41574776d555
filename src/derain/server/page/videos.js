// Deraining one video, or a preview of it, through the job API.

import { ApiError, createForm, deleteJob, requestFile, requestJson, sleep } from "./api.js";
import { formatPercent } from "./dom.js";
import { exportMask } from "./mask.js";
import { getNextRequest } from "./store.js";
import { createThumbnail } from "./thumbnails.js";

const POLL_SECONDS = 0.3;
// Some Linux browsers are built without H.264.
const COMPARISON_FORMAT = document.createElement("video").canPlayType('video/mp4; codecs="avc1.640033"') ? "mp4" : "webm";

export function releaseJob(item) {
  if (item.job) deleteJob(item.job.id);
  item.job = null;
}

/** Resume the item's job if it is for this request. Otherwise start one, reusing that job's upload. */
async function startJob(item, request, signal, report) {
  try {
    if (item.job?.key === request.key) return await requestJson("GET", `api/jobs/${item.job.id}`, { signal });
    const query = { ...request.query, comparison: COMPARISON_FORMAT, ...(item.job && { source: item.job.id }) };
    const job = await requestJson("POST", `api/jobs?${new URLSearchParams(query)}`, {
      body: createForm(item.job ? null : item.file, await exportMask(request.mask, item.size)),
      signal,
      onUpload: (fraction) => report(`Uploading, ${formatPercent(fraction)}`, fraction),
      onBusy: () => report("The server is busy"),
    });
    releaseJob(item);
    item.job = { id: job.id, key: request.key };
    return job;
  } catch (error) {
    if (error.status !== 404 || !item.job) throw error;
    item.job = null; // it expired, or the server restarted
    return startJob(item, request, signal, report);
  }
}

function reportProgress(job, request, report) {
  if (job.status === "queued") return report("Queued on the server");
  const action = job.stage === "comparison" ? "Preparing playback" : request.name === "full" ? "Removing rain" : "Making a preview";
  if (!job.frames) return report(action);
  const fraction = job.total_frames ? Math.min(1, job.frames / job.total_frames) : undefined;
  report(`${action}, ${fraction === undefined ? `frame ${job.frames}` : formatPercent(fraction)}`, fraction);
}

/** The comparison holds the original in its left half. Some phones decode nothing before playback. */
function loadThumbnail(url) {
  const video = Object.assign(document.createElement("video"), { src: url, muted: true, preload: "auto" });
  const thumbnail = new Promise((resolve) => {
    video.onloadeddata = () => (video.currentTime = 0.001); // a frame is drawable only after a seek
    video.onseeked = () => resolve(createThumbnail(video, video.videoWidth / 2, video.videoHeight));
    video.onerror = () => resolve(null);
  });
  return Promise.race([thumbnail, sleep(3)]);
}

/** Returns the result, or null if the request was superseded while it ran. */
export async function processVideo(item, request, signal, report) {
  let job = await startJob(item, request, signal, report);
  Object.assign(item, { size: { width: job.width, height: job.height }, duration: job.duration });
  while (["queued", "running"].includes(job.status)) {
    if (getNextRequest(item)?.key !== request.key) return null;
    reportProgress(job, request, report);
    await sleep(POLL_SECONDS);
    job = await requestJson("GET", `api/jobs/${job.id}`, { signal });
  }
  if (!job.result_url) {
    releaseJob(item);
    throw new ApiError(422, job.error);
  }
  // Downloaded whole, because a <video> element cannot send the token.
  const options = { signal, onDownload: (fraction) => report("Fetching the result", fraction) };
  const download = async (name) => (await requestFile("GET", `api/jobs/${job.id}/${name}`, options)).file;
  const file = request.name === "full" ? await download("result") : null;
  const display = job.comparison_url && { url: URL.createObjectURL(await download("comparison")) };
  if (file) releaseJob(item);
  if (display) item.thumbnail ??= await loadThumbnail(display.url);
  return { file, display, notices: job.notices, error: job.error };
}
