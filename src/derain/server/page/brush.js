// Painting the selected item's mask, by pointer or keyboard.

import { clamp, getElement, setText } from "./dom.js";
import { drawStrokes } from "./mask.js";
import { notify, refreshSelected, state, subscribe } from "./store.js";

const MAX_OVERLAY_SIZE = 2048;
const COLORS = { protect: "#ff3b30", only: "#22c7ff" };
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const [overlay, cursor, toggle, sizeSlider, modeSelect, scroller] = [
  "mask", "brush-cursor", "brush", "brush-size", "mask-mode", "scroller",
].map(getElement);

let position = [0.5, 0.5];
let activeStroke = null;
let drawnMask = null;

function updateMask(changes) {
  const { mask } = state.selected;
  state.selected.mask = { ...mask, ...changes, version: mask.version + 1 };
  refreshSelected();
}

function drawOverlay() {
  const { mask, size } = state.selected;
  if (mask !== drawnMask) {
    const scale = Math.min(1, MAX_OVERLAY_SIZE / Math.max(size.width, size.height));
    Object.assign(overlay, { width: Math.ceil(size.width * scale), height: Math.ceil(size.height * scale) });
  }
  drawStrokes(overlay, [...mask.strokes, ...(activeStroke ? [activeStroke] : [])], COLORS[mask.mode]);
  drawnMask = mask;
}

function moveBrush(point) {
  position = point;
  const [left, top] = point.map((fraction) => `${100 * fraction}%`);
  Object.assign(cursor.style, { left, top, width: `${sizeSlider.value}px`, height: `${sizeSlider.value}px` });
  cursor.hidden = false;
  if (!activeStroke) return;
  activeStroke.points.push(point);
  drawOverlay();
}

function beginStroke() {
  activeStroke = { points: [], width: sizeSlider.value / overlay.clientWidth, isEraser: getElement("eraser").checked };
  moveBrush(position);
}

function endStroke() {
  if (!activeStroke) return;
  const strokes = [...state.selected.mask.strokes, activeStroke];
  activeStroke = null;
  updateMask({ strokes });
}

function getPoint({ clientX, clientY }) {
  const { left, top, width, height } = overlay.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height];
}

overlay.addEventListener("pointerdown", (event) => {
  event.stopPropagation(); // the stage would move the divider
  if (!event.isPrimary || event.button) return;
  overlay.setPointerCapture(event.pointerId);
  moveBrush(getPoint(event));
  beginStroke();
});
overlay.addEventListener("pointermove", (event) => event.isPrimary && moveBrush(getPoint(event)));
overlay.addEventListener("lostpointercapture", (event) => event.isPrimary && endStroke());
overlay.addEventListener("pointerleave", () => (cursor.hidden = true));

scroller.addEventListener("keydown", (event) => {
  const direction = DIRECTIONS[event.key];
  if (overlay.hidden || !(direction || event.key === " ")) return;
  event.preventDefault();
  if (!direction) return activeStroke ? endStroke() : beginStroke();
  const stageSize = [overlay.clientWidth, overlay.clientHeight];
  moveBrush(position.map((value, axis) => clamp(value + (direction[axis] * sizeSlider.value) / 3 / stageSize[axis], 0, 1)));
  cursor.scrollIntoView({ block: "nearest", inline: "nearest" });
});
scroller.addEventListener("blur", endStroke);

toggle.addEventListener("change", notify);
modeSelect.addEventListener("change", () => updateMask({ mode: modeSelect.value }));
getElement("undo").addEventListener("click", () => updateMask({ strokes: state.selected.mask.strokes.slice(0, -1) }));
getElement("clear-mask").addEventListener("click", () => updateMask({ strokes: [] }));

subscribe(() => {
  const item = state.selected;
  const hasStrokes = Boolean(item?.mask.strokes.length);
  toggle.disabled = !item?.size;
  overlay.hidden = getElement("brush-tools").hidden = toggle.disabled || !toggle.checked;
  setText(getElement("brush-label"), hasStrokes ? "Mask (in use)" : "Mask");
  if (overlay.hidden) {
    cursor.hidden = true;
    return;
  }
  getElement("undo").disabled = getElement("clear-mask").disabled = !hasStrokes;
  if (item.mask === drawnMask) return;
  modeSelect.value = item.mask.mode;
  drawOverlay();
});
