// The selected item: what the viewer shows, its messages, and its download.

import { formatPercent, formatTime, getElement, saveFile, setText } from "./dom.js";
import { showVideo } from "./player.js";
import { requestFullVideo } from "./scheduler.js";
import {
  PREVIEW_SECONDS, getCurrentResult, getShownName, getStatus, isCurrent, isPending, refreshSelected, state, subscribe,
} from "./store.js";
import { showComparison } from "./viewer.js";

const [downloadButton, processButton, startSlider] = ["download", "process-video", "preview-start"].map(getElement);

/** An outdated result stays in view only while its replacement is on its way. */
function getShownResult(item) {
  const name = getShownName(item);
  const { results } = item;
  return getCurrentResult(item, name) ?? (isPending(item) ? (results[name] ?? results.clean ?? results.full) : null);
}

const getDownload = (item) => (item.isVideo ? item.results.full : getCurrentResult(item, getShownName(item)));

function renderViewer(item, result, status) {
  const url = result?.display?.url;
  const videoSize = showVideo(item.isVideo ? url : undefined, result?.request.query.start);
  const content = item.isVideo
    ? { isVideo: true, size: videoSize }
    : { size: item.size, beforeUrl: item.before?.url, afterUrl: url, isRain: result?.request.name === "rain" };
  showComparison(content);
  const placeholder = result && !url ? "This browser can't show the result, but you can download it." : status.label;
  setText(getElement("placeholder"), content.size ? "" : placeholder);
  setText(getElement("activity"), content.size && (isPending(item) || !result) ? status.label : "");
}

function renderNotices(notices) {
  const list = getElement("notices");
  list.hidden = !notices.length;
  if (list.textContent === notices.join("")) return;
  list.replaceChildren(...notices.map((textContent) => Object.assign(document.createElement("li"), { textContent })));
}

function describeDownload(item, download) {
  if (item === state.sample) return "This is a sample. Try the controls on it, or add your own files.";
  if (!download) return item.isVideo ? `Judge the settings on a ${PREVIEW_SECONDS}-second preview first.` : "Settings apply to all files.";
  if (isCurrent(item, download.request)) return `${download.file.name}, ${(download.file.size / 1e6).toFixed(2)} MB`;
  const { model = "automatic", strength, dehaze } = download.request.query;
  return `The download has earlier settings or an earlier mask: model ${model}, strength ${formatPercent(strength)}, dehaze ${formatPercent(dehaze)}.`;
}

const showPreviewStart = () => setText(getElement("preview-start-value"), formatTime(startSlider.value));
let renderedItem;

function renderActions(item) {
  const download = getDownload(item);
  const needsFullVideo = item.isVideo && !getCurrentResult(item, "full");
  downloadButton.disabled = !download;
  downloadButton.classList.toggle("primary", !needsFullVideo);
  setText(downloadButton, getShownName(item) === "rain" ? "Download rain layer" : "Download");
  setText(getElement("download-hint"), describeDownload(item, download));
  processButton.hidden = !needsFullVideo;
  processButton.disabled = Boolean(item.fullRequest);
  getElement("rain-toggle").hidden = item.isVideo;
  startSlider.max = Math.max(0, Math.floor(item.duration - PREVIEW_SECONDS));
  getElement("preview-field").hidden = !needsFullVideo || startSlider.max === "0";
  if (item !== renderedItem) startSlider.value = item.previewStart;
  showPreviewStart();
  renderedItem = item;
}

subscribe(() => {
  const item = state.selected;
  if (!item) return;
  const [result, status] = [getShownResult(item), getStatus(item)];
  const title = item === state.sample ? "Sample photo" : item.file.name;
  setText(getElement("title"), result?.request.name === "preview" ? `Preview of ${title}` : title);
  const error = status.error ?? result?.error;
  setText(getElement("error"), error && `${item.file.name}: ${error}`);
  renderViewer(item, result, status);
  renderNotices(result?.notices ?? []);
  renderActions(item);
});

downloadButton.addEventListener("click", () => {
  const download = getDownload(state.selected);
  download.isSaved = true;
  saveFile(download.file);
});
processButton.addEventListener("click", () => requestFullVideo(state.selected));
startSlider.addEventListener("input", showPreviewStart);
startSlider.addEventListener("change", () => {
  state.selected.previewStart = startSlider.valueAsNumber;
  refreshSelected();
});
