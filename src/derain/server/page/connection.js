// Connecting to the server: its limits, its models, the token, and reconnecting after it went away.

import { requestJson, server } from "./api.js";
import { getElement, setText } from "./dom.js";
import { setModels } from "./settings.js";
import { notify, state } from "./store.js";

const RECONNECT_MILLISECONDS = 2000;
let reconnectTimer;

function showLimits(health) {
  server.maxMegabytes = health.max_megabytes;
  setText(getElement("limits"), `${health.image_formats.join(", ")}, or a video such as MP4 or MOV, up to ${health.max_megabytes}\u00a0MB.`);
  setText(
    getElement("retention"),
    "Files go only to the computer that serves this page. It deletes a photo as soon as it has answered, " +
      `and a video at most ${health.keep_minutes} minutes after processing it.`,
  );
}

export async function connect() {
  let message;
  try {
    showLimits(await requestJson("GET", "api/health"));
    setModels(await requestJson("GET", "api/models"));
    state.connection = "ready";
  } catch (error) {
    state.connection = error.status === 401 ? "needs-token" : "offline";
    if (error.status === 401) message = server.token && "That isn't this server's token.";
    else if (error.status === 403) message = error.message;
    else message = "The server can't be reached. Finished results can still be downloaded; the rest will continue when it is back.";
  }
  clearTimeout(reconnectTimer);
  if (state.connection === "offline") reconnectTimer = setTimeout(connect, RECONNECT_MILLISECONDS);
  setText(getElement("connection"), message);
  getElement("sign-in").hidden = state.connection !== "needs-token";
  if (state.connection === "needs-token") getElement("token").focus();
  notify();
}

getElement("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  server.token = getElement("token").value.trim();
  connect();
});
