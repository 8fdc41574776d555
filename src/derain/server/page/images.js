// Deraining one image, and making it displayable.

import { createForm, requestFile } from "./api.js";
import { exportMask } from "./mask.js";
import { notify } from "./store.js";
import { createThumbnail } from "./thumbnails.js";

/** Returns { url, width, height, image }, or null if the browser cannot decode `file`. */
function loadImage(file) {
  return new Promise((resolve) => {
    const image = Object.assign(new Image(), { src: URL.createObjectURL(file) });
    image.onload = () => resolve({ url: image.src, width: image.naturalWidth, height: image.naturalHeight, image });
    image.onerror = () => {
      URL.revokeObjectURL(image.src);
      resolve(null);
    };
  });
}

/**
 * The format to convert `file` to for display, or null if the browser shows it as the server reads it.
 * Few browsers decode TIFF or HEIC, and only JPEG's EXIF rotation is applied by all of them.
 * The server stores pixels upright whenever it changes the format.
 */
async function getDisplayFormat(file) {
  const signature = new TextDecoder("latin1").decode(await file.slice(0, 4).arrayBuffer());
  if (signature.startsWith("ÿØ")) return null;
  if (!signature.endsWith("PNG")) return "png";
  return (await file.text()).includes("eXIf") ? "webp" : null;
}

/** Returns what loadImage does. A file that the server cannot convert is left to the browser. */
async function loadForDisplay(file, signal) {
  const format = await getDisplayFormat(file);
  if (!format) return loadImage(file);
  try {
    const options = { body: createForm(file), signal };
    return loadImage((await requestFile("POST", `api/derain?layer=input&format=${format}`, options)).file);
  } catch (error) {
    if (![400, 413, 415, 422].includes(error.status)) throw error;
    return loadImage(file);
  }
}

function setOriginal(item, display) {
  if (!display || item.before) return;
  const { url, width, height, image } = display;
  Object.assign(item, { before: { url }, size: { width, height }, thumbnail: createThumbnail(image, width, height) });
  notify();
}

/** Show the original before its turn in the queue, where that needs no server. */
export async function loadOriginal(item) {
  const isNative = !item.isVideo && !(await getDisplayFormat(item.file).catch(() => "unreadable"));
  if (isNative) setOriginal(item, await loadImage(item.file));
}

export async function processImage(item, request, signal, report) {
  const { file, notices, isUnchanged } = await requestFile("POST", `api/derain?${new URLSearchParams(request.query)}`, {
    body: createForm(item.file, await exportMask(request.mask, item.size)),
    signal,
    onUpload: (fraction) => (fraction < 1 ? report("Uploading", fraction) : report("Removing rain")),
    onBusy: () => report("The server is busy"),
  });
  if (!item.before) setOriginal(item, await loadForDisplay(item.file, signal));
  const display = await loadForDisplay(file, signal);
  return { file, notices, isUnchanged, display: display && { url: display.url } };
}
