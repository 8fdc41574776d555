// Runs the requests that the items need, and the user's actions on items.

import { connect } from "./connection.js";
import { loadOriginal, processImage } from "./images.js";
import { createItem, createRequest, getNextRequest, notify, state, subscribe } from "./store.js";
import { processVideo, releaseJob } from "./videos.js";

// One request of each group runs at a time, so that a long video delays neither images nor previews.
const getGroup = ({ name }) => (name === "rain" ? "clean" : name);
const busyGroups = new Set();

function releaseResult(result) {
  if (result?.display) URL.revokeObjectURL(result.display.url);
}

async function handleError(item, request, error) {
  if (error.status === 415 && error.message.includes(item.isVideo ? "/api/derain" : "/api/jobs")) {
    item.isVideo = !item.isVideo; // the extension was misleading
    return;
  }
  if ([0, 401, 502, 503, 504].includes(error.status)) {
    await connect();
    if (state.connection !== "ready") return; // the request is repeated after reconnecting
  }
  item.fullRequest = null;
  // A whole video is not redone when the settings change, so its failure is shown under the present ones.
  item.failure = { request: request.name === "full" ? createRequest(item, "full") : request, message: error.message };
}

async function runTask(item, request) {
  const task = { request, controller: new AbortController(), message: "Starting" };
  const { signal } = task.controller;
  const report = (message, fraction) => {
    Object.assign(task, { message, fraction });
    notify();
  };
  Object.assign(item, { task, lastTaskName: request.name });
  busyGroups.add(getGroup(request));
  try {
    const result = await (item.isVideo ? processVideo : processImage)(item, request, signal, report);
    if (result) {
      releaseResult(item.results[request.name]);
      item.results[request.name] = { ...result, request };
    }
    if (item.fullRequest === request) item.fullRequest = null;
  } catch (error) {
    if (!signal.aborted) await handleError(item, request, error);
  }
  item.task = null;
  busyGroups.delete(getGroup(request));
  notify();
}

subscribe(() => {
  if (state.connection !== "ready" || !state.selected) return;
  for (const item of [state.selected, ...state.items]) {
    const request = !item.task && getNextRequest(item);
    if (request && !busyGroups.has(getGroup(request))) runTask(item, request);
  }
});

export async function addFiles(files) {
  const items = [...files].map(createItem);
  state.items.push(...items);
  state.selected = items[0] ?? state.selected;
  notify();
  for (const item of items) await loadOriginal(item); // in turn, to bound the memory for decoding
}

export function cancelItems(items) {
  for (const item of items) {
    item.task?.controller.abort();
    Object.assign(item, { isCancelled: true, fullRequest: null });
    releaseJob(item);
  }
  notify();
}

export function retryItem(item) {
  if (item.lastTaskName === "full") item.fullRequest = createRequest(item, "full");
  Object.assign(item, { isCancelled: false, failure: null });
  notify();
}

export function requestFullVideo(item) {
  item.lastTaskName = "full";
  retryItem(item);
}

export function removeItem(item) {
  const index = state.items.indexOf(item);
  state.items.splice(index, 1);
  if (state.selected === item) state.selected = state.items[index] ?? state.items.at(-1) ?? state.sample;
  Object.values(item.results).forEach(releaseResult);
  if (item.before) URL.revokeObjectURL(item.before.url);
  cancelItems([item]);
}
