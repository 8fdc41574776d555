// The page's state, and what follows from it. Every view is redrawn from here.
//
// An item is one of the user's files. Its results are kept by task name: "clean" and "rain" for an image,
// "preview" and "full" for a video. A result records the key of the request that made it, and is current
// only while the settings and the mask still give that key.

export const PREVIEW_SECONDS = 3;
const VIDEO_EXTENSIONS = /\.(mp4|m4v|mov|mkv|webm|avi|m?ts|m2ts?|mpe?g|vob|flv|wmv|y4m|hevc|h?26[45])$/i;

export const state = {
  items: [],
  sample: null, // shown while there are no items
  selected: null,
  settings: { model: "", strength: 1, dehaze: 0 },
  showsRain: false,
  connection: "connecting", // or "ready", "needs-token", "offline"
};

const listeners = [];
export const subscribe = (listener) => listeners.push(listener);
export const notify = () => listeners.forEach((listener) => listener());

/** Call after the settings or the mask changed: the shown item is redone even if it was cancelled. */
export function refreshSelected() {
  if (state.selected) state.selected.isCancelled = false;
  notify();
}

export function createItem(file) {
  return {
    file,
    isVideo: file.type.startsWith("video/") || VIDEO_EXTENSIONS.test(file.name),
    mask: { strokes: [], mode: "protect", version: 0 }, // replaced, never modified
    size: null, // the upright width and height, once known
    duration: null,
    previewStart: 0,
    before: null, // an image's original, in a form that the browser displays upright
    thumbnail: null,
    results: {},
    task: null, // { request, controller, message, fraction } while a request runs
    lastTaskName: null, // what Retry repeats
    failure: null, // { request, message }
    isCancelled: false,
    fullRequest: null, // the whole-video request, from the click until it ends
    job: null, // { id, key } of the server's job, which holds the uploaded video
  };
}

export function createRequest(item, name) {
  const { model, strength, dehaze } = state.settings;
  const query = { ...(model && { model }), strength, dehaze };
  if (name === "preview") Object.assign(query, { start: item.previewStart, duration: PREVIEW_SECONDS });
  if (!item.isVideo) query.layer = name;
  const mask = item.mask.strokes.length ? item.mask : null;
  return { name, query, mask, key: JSON.stringify([query, mask?.version]) };
}

export const isCurrent = (item, request) => request.key === createRequest(item, request.name).key;

export function getCurrentResult(item, name) {
  const result = item.results[name];
  return result && isCurrent(item, result.request) ? result : null;
}

export const getFailure = (item) => (item.failure && isCurrent(item, item.failure.request) ? item.failure : null);

/** A whole video takes long to make, so it stays available after the settings change. */
export const getFinalResult = (item) => (item.isVideo ? item.results.full : getCurrentResult(item, "clean"));

export function getShownName(item) {
  if (item.isVideo) return getCurrentResult(item, "full") ? "full" : "preview";
  return state.showsRain && item === state.selected ? "rain" : "clean";
}

/** The request that the item needs next, if any. */
export function getNextRequest(item) {
  if (item.fullRequest) return item.fullRequest;
  if (item.isCancelled || getFailure(item)) return null;
  if (item.isVideo && item !== state.selected && item.thumbnail) return null;
  const names = [getShownName(item), ...(item.isVideo ? [] : ["clean"])];
  const name = names.find((candidate) => !getCurrentResult(item, candidate));
  return name ? createRequest(item, name) : null;
}

/** Returns `name` (working, waiting, cancelled, failed, done or ready), a `label`, and any `error`. */
export function getStatus(item) {
  if (item.task) return { name: "working", label: item.task.message };
  if (getNextRequest(item)) {
    const labels = { offline: "Waiting for the server", "needs-token": "Waiting for the token" };
    return { name: "waiting", label: labels[state.connection] ?? "Waiting" };
  }
  if (getFailure(item)) return { name: "failed", label: "Failed", error: item.failure.message };
  const result = getFinalResult(item);
  if (item.isCancelled) return { name: "cancelled", label: "Cancelled" };
  if (!result) return { name: "ready", label: "Preview only" };
  if (result.error) return { name: "failed", label: "Partly recovered", error: result.error };
  if (!isCurrent(item, result.request)) return { name: "done", label: "Done, with earlier settings" };
  return { name: "done", label: result.isUnchanged ? "Done: nothing to remove" : "Done" };
}

export const isPending = (item) => Boolean(item.task || getNextRequest(item));

export function hasUnsavedWork(item) {
  const result = item.results.full ?? item.results.clean;
  return isPending(item) || (result ? !result.isSaved : Boolean(item.results.preview));
}
