// The before and after comparison: its size, the divider, and panning at full size.
//
// The divider's position is a fraction of the viewport, not of the image, so panning cannot move it out of view.

import { clamp, getElement, setText } from "./dom.js";

const MAX_FIT_SCALE = 2;
const [viewer, viewport, scroller, stage, divider, slider, zoom] = [
  "viewer", "viewport", "scroller", "stage", "divider", "split", "zoom",
].map(getElement);
const splitButtons = document.querySelectorAll("[data-split]");

let size = null;
let hasAfter = false;

function placeDivider() {
  const percent = hasAfter ? slider.valueAsNumber : 100;
  const offset = (scroller.clientWidth * percent) / 100;
  viewport.style.setProperty("--divider", `${offset}px`);
  viewport.style.setProperty("--clip", `${scroller.scrollLeft + offset}px`);
  slider.setAttribute("aria-valuetext", `${percent}% before, ${100 - percent}% after`);
  divider.hidden = slider.disabled = !hasAfter;
  // A label disappears when the divider reaches it, so it never lies on the other image.
  for (const [id, visibleWidth] of [["before-label", offset], ["after-label", scroller.clientWidth - offset]]) {
    getElement(id).style.visibility = visibleWidth > getElement(id).offsetWidth + 10 ? "visible" : "hidden";
  }
  for (const button of splitButtons) {
    button.setAttribute("aria-pressed", Number(button.dataset.split) === (percent % 100 ? 50 : percent));
  }
}

function setSplit(percent) {
  slider.value = clamp(percent, 0, 100);
  placeDivider();
}

function resizeStage() {
  viewer.classList.toggle("zoomed", zoom.checked);
  if (!size) return;
  viewer.style.setProperty("--aspect", size.width / size.height);
  const { clientWidth, clientHeight } = viewer;
  const scale = zoom.checked ? 1 : Math.min(MAX_FIT_SCALE, clientWidth / size.width, clientHeight / size.height);
  const [width, height] = [size.width * scale, size.height * scale];
  Object.assign(stage.style, { width: `${width}px`, height: `${height}px` });
  Object.assign(viewport.style, { width: `${Math.min(width, clientWidth)}px`, height: `${Math.min(height, clientHeight)}px` });
  placeDivider();
}

function followPointer({ clientX }) {
  setSplit((100 * (clientX - scroller.getBoundingClientRect().left)) / scroller.clientWidth);
}

for (const element of [stage, divider]) {
  const isPanning = () => element === stage && zoom.checked;
  let previous;
  element.addEventListener("pointerdown", (event) => {
    const isTouch = event.pointerType === "touch";
    if (event.button || (isPanning() && isTouch)) return; // the browser pans for a finger
    element.setPointerCapture(event.pointerId);
    previous = event;
    if (!isPanning() && !isTouch) followPointer(event);
  });
  element.addEventListener("pointermove", (event) => {
    if (!element.hasPointerCapture(event.pointerId)) return;
    if (isPanning()) scroller.scrollBy(previous.clientX - event.clientX, previous.clientY - event.clientY);
    else followPointer(event);
    previous = event;
  });
}
for (const button of splitButtons) button.addEventListener("click", () => setSplit(button.dataset.split));
slider.addEventListener("input", placeDivider);
scroller.addEventListener("scroll", placeDivider);
zoom.addEventListener("change", () => {
  resizeStage();
  scroller.scrollTo((scroller.scrollWidth - scroller.clientWidth) / 2, (scroller.scrollHeight - scroller.clientHeight) / 2);
});
new ResizeObserver(resizeStage).observe(viewer);

function setSource(image, url) {
  image.hidden = !url;
  if (url && image.src !== url) image.src = url;
}

/**
 * Show two image URLs, or with `isVideo` the player's canvases, at `content.size`.
 * Without a size nothing is shown; without `afterUrl`, only the original.
 */
export function showComparison(content) {
  const { beforeUrl, afterUrl, isVideo, isRain } = content;
  [size, hasAfter] = [content.size, Boolean(isVideo || afterUrl)];
  viewport.hidden = !size;
  viewer.classList.toggle("rain", Boolean(isRain));
  getElement("before-frame").hidden = getElement("after-frame").hidden = !isVideo;
  setSource(getElement("before"), beforeUrl);
  setSource(getElement("after"), afterUrl);
  getElement("after").alt = isRain ? "Rain layer" : "After";
  setText(getElement("after-label"), isRain ? "Rain, brightened 4×" : "After");
  resizeStage();
}
