// Small helpers for elements and text.

export const getElement = (id) => document.getElementById(id);

/** Set an element's text, and hide it if there is none. Unchanged text is not announced again. */
export function setText(element, text) {
  if (element.textContent !== (text ?? "")) element.textContent = text ?? "";
  element.hidden = !text;
}

export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

export const formatTime = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

export const clamp = (value, min, max) => Math.min(max, Math.max(min, value));

export function saveFile(file) {
  const url = URL.createObjectURL(file);
  Object.assign(document.createElement("a"), { href: url, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
