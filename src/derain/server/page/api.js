// The HTTP client.

export const server = { token: "", maxMegabytes: Infinity };

export class ApiError extends Error {
  /** `status` is the HTTP status, or 0 if no response arrived. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

// XMLHttpRequest, because fetch cannot report upload progress.
function sendOnce(method, url, { body, signal, onUpload, onDownload }) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const request = new XMLHttpRequest();
    const abort = () => request.abort();
    request.open(method, url);
    request.responseType = "blob";
    if (server.token) request.setRequestHeader("Authorization", `Bearer ${server.token}`);
    if (!body) request.timeout = onDownload ? 0 : 20_000;
    request.upload.onprogress = (event) => onUpload?.(event.loaded / event.total);
    request.onprogress = (event) => onDownload?.(event.loaded / event.total);
    request.onerror = request.ontimeout = () => reject(new ApiError(0, "the file can't be read, or the connection broke"));
    request.onabort = () => reject(signal?.reason ?? new ApiError(0, "the request was interrupted"));
    request.onload = () => resolve(request);
    request.onloadend = () => signal?.removeEventListener("abort", abort);
    signal?.addEventListener("abort", abort);
    request.send(body);
  });
}

/** Send a request, and repeat it for as long as the server answers that its queue is full. */
async function send(method, url, options = {}) {
  for (;;) {
    const request = await sendOnce(method, url, options);
    if (request.status < 300) return request;
    const retrySeconds = request.status === 503 && Number(request.getResponseHeader("Retry-After"));
    if (!retrySeconds) {
      const { error } = await new Response(request.response).json().catch(() => ({}));
      throw new ApiError(request.status, error ?? `the server answered with status ${request.status}`);
    }
    options.onBusy?.();
    await sleep(retrySeconds);
  }
}

export async function requestJson(method, url, options) {
  return new Response((await send(method, url, options)).response).json();
}

/** Returns the response as a named file, with the notices and the status from its headers. */
export async function requestFile(method, url, options) {
  const request = await send(method, url, options);
  const [, encodedName, name] = request.getResponseHeader("Content-Disposition").match(/\*=utf-8''(.*)|="(.*)"/);
  return {
    file: new File([request.response], name ?? decodeURIComponent(encodedName), { type: request.response.type }),
    notices: JSON.parse(request.getResponseHeader("Derain-Notices") ?? "[]"),
    isUnchanged: request.getResponseHeader("Derain-Status") === "unchanged",
  };
}

/** `keepalive` lets the request outlive the page. If it fails, the job still expires. */
export function deleteJob(jobId) {
  const headers = server.token ? { Authorization: `Bearer ${server.token}` } : {};
  fetch(`api/jobs/${jobId}`, { method: "DELETE", headers, keepalive: true }).catch(() => {});
}

export function createForm(file, mask) {
  if ((file?.size ?? 0) + (mask?.size ?? 0) > server.maxMegabytes * 1e6) {
    throw new ApiError(413, `the file exceeds this server's limit of ${server.maxMegabytes} MB`);
  }
  const form = new FormData();
  if (file) form.append("file", file);
  if (mask) form.append("mask", mask, "mask.png");
  return form;
}
