// Plays a side-by-side comparison video into the viewer's two canvases. One decoder keeps them in sync.

import { formatTime, getElement, setText } from "./dom.js";
import { notify } from "./store.js";

const [video, playButton, seekSlider] = ["video", "play", "seek"].map(getElement);
const canvases = ["before-frame", "after-frame"].map(getElement);
let startSeconds = 0;
let animationId;

function drawFrame() {
  cancelAnimationFrame(animationId);
  if (!video.paused) animationId = requestAnimationFrame(drawFrame);
  setText(playButton, video.paused ? "Play" : "Pause");
  if (video.readyState < video.HAVE_CURRENT_DATA) return;
  canvases.forEach((canvas, index) => canvas.getContext("2d").drawImage(video, -index * canvas.width, 0));
  const time = `${formatTime(startSeconds + video.currentTime)} / ${formatTime(startSeconds + Math.round(video.duration))}`;
  setText(getElement("time"), time);
  seekSlider.setAttribute("aria-valuetext", time);
  seekSlider.value = (100 * video.currentTime) / video.duration;
}

video.addEventListener("loadedmetadata", () => {
  for (const canvas of canvases) Object.assign(canvas, { width: video.videoWidth / 2, height: video.videoHeight });
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) video.currentTime = 0.001;
  else video.play().catch(() => {}); // autoplay may be disabled
  notify();
});
for (const type of ["loadeddata", "seeked", "play", "pause"]) video.addEventListener(type, drawFrame);
// On a busy machine, "seeked" can fire before the new frame is ready to draw.
video.addEventListener("seeking", () => video.requestVideoFrameCallback?.(drawFrame));
video.addEventListener("seeked", () => setTimeout(drawFrame, 500));
playButton.addEventListener("click", () => (video.paused ? video.play() : video.pause()));
seekSlider.addEventListener("input", () => {
  video.currentTime = (video.duration * seekSlider.value) / 100;
  video.pause();
});

/** Load `url`, whose first frame is at `start` seconds, or stop without one. Returns one half's size once known. */
export function showVideo(url, start = 0) {
  if ((video.getAttribute("src") ?? undefined) !== url) {
    startSeconds = start;
    if (url) video.src = url;
    else video.removeAttribute("src");
    video.load();
  }
  getElement("player").hidden = !url;
  return url && video.videoWidth ? { width: video.videoWidth / 2, height: video.videoHeight } : null;
}
