// The list of files, each with its own status and actions, and the actions on all of them.

import { getElement, saveFile, setText } from "./dom.js";
import { cancelItems, removeItem, retryItem } from "./scheduler.js";
import { getFinalResult, getStatus, isPending, notify, state, subscribe } from "./store.js";
import { createArchives } from "./zip.js";

const rows = new Map();
const downloadAllButton = getElement("download-all");
let isArchiving = false;

function selectItem(item) {
  state.selected = item;
  notify();
  getElement("viewer").scrollIntoView({ block: "nearest" });
}

function createRow(item) {
  const row = getElement("file-template").content.firstElementChild.cloneNode(true);
  const selectButton = row.querySelector(".select");
  row.querySelector(".name").textContent = selectButton.title = item.file.name;
  row.querySelector("progress").setAttribute("aria-label", `Progress of ${item.file.name}`);
  selectButton.addEventListener("click", () => selectItem(item));
  const actions = { Cancel: () => cancelItems([item]), Retry: () => retryItem(item), Remove: () => removeItem(item) };
  for (const [name, action] of Object.entries(actions)) {
    const button = row.querySelector(`.${name.toLowerCase()}`);
    button.setAttribute("aria-label", `${name} ${item.file.name}`);
    button.addEventListener("click", () => {
      // Each of these buttons disappears when pressed, so the focus needs another element.
      const focusRow = name === "Remove" ? (row.nextElementSibling ?? row.previousElementSibling) : row;
      (focusRow?.querySelector(".select") ?? getElement("choose")).focus({ preventScroll: true });
      action();
    });
  }
  rows.set(item, getElement("file-list").appendChild(row));
  return row;
}

function renderRow(item, status) {
  const row = rows.get(item) ?? createRow(item);
  const [canvas, progress] = [row.querySelector("canvas"), row.querySelector("progress")];
  if (item.thumbnail && canvas !== item.thumbnail) canvas.replaceWith(item.thumbnail);
  row.dataset.state = status.name;
  row.querySelector(".select").setAttribute("aria-current", item === state.selected);
  setText(row.querySelector(".state"), status.label);
  const noticeCount = getFinalResult(item)?.notices.length;
  setText(row.querySelector(".detail"), status.error ?? (noticeCount ? getFinalResult(item).notices.join("; ") : ""));
  row.querySelector(".cancel").hidden = !isPending(item);
  row.querySelector(".retry").hidden = !["failed", "cancelled"].includes(status.name);
  progress.hidden = !item.task;
  if (Number.isFinite(item.task?.fraction)) progress.value = item.task.fraction;
  else progress.removeAttribute("value");
}

subscribe(() => {
  const { items } = state;
  for (const [item, row] of rows) {
    if (!items.includes(item) && rows.delete(item)) row.remove();
  }
  const statuses = items.map(getStatus);
  items.forEach((item, index) => renderRow(item, statuses[index]));
  const count = (name) => statuses.filter((status) => status.name === name).length;
  const resultCount = items.filter(getFinalResult).length;
  getElement("library").hidden = !items.length;
  setText(getElement("summary"), `${count("done")} of ${items.length} done${count("failed") ? `, ${count("failed")} failed` : ""}`);
  getElement("cancel-all").hidden = items.filter(isPending).length < 2;
  setText(downloadAllButton, resultCount && resultCount < items.length ? `Download all finished (${resultCount})` : "Download all");
  downloadAllButton.disabled = !resultCount || isArchiving;
});

getElement("cancel-all").addEventListener("click", () => cancelItems(state.items.filter(isPending)));
downloadAllButton.addEventListener("click", async () => {
  const results = state.items.map(getFinalResult).filter(Boolean);
  isArchiving = true;
  notify();
  try {
    (await createArchives(results.map((result) => result.file))).forEach(saveFile);
    for (const result of results) result.isSaved = true;
  } finally {
    isArchiving = false;
    notify();
  }
});
