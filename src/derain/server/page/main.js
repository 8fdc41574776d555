// The entry point: the ways to add files, the sample, and leaving the page.

import { addFiles } from "./scheduler.js"; // first, so that tasks start before the views are redrawn
import "./brush.js";
import "./library.js";
import "./workspace.js";
import { connect } from "./connection.js";
import { getElement } from "./dom.js";
import { loadOriginal } from "./images.js";
import { createItem, hasUnsavedWork, notify, state } from "./store.js";
import { releaseJob } from "./videos.js";

async function loadSample() {
  const response = await fetch("sample.jpg");
  state.sample = createItem(new File([await response.blob()], "sample.jpg"));
  state.selected ??= state.sample;
  notify();
  await loadOriginal(state.sample);
}

getElement("choose").addEventListener("click", () => getElement("files").click());
getElement("files").addEventListener("change", ({ target }) => {
  addFiles(target.files);
  target.value = "";
});
addEventListener("paste", (event) => addFiles(event.clipboardData.files));
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    event.preventDefault(); // the browser would leave the page to open what was dropped
    document.body.classList.toggle("dragging", type === "dragover" && event.dataTransfer.types.includes("Files"));
    if (type === "drop") addFiles(event.dataTransfer.files);
  });
}
addEventListener("beforeunload", (event) => state.items.some(hasUnsavedWork) && event.preventDefault());
addEventListener("pagehide", (event) => event.persisted || state.items.forEach(releaseJob));

loadSample().catch(() => {}); // connect() reports a server that is gone
connect();
