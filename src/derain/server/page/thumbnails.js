// Thumbnails for the file list.

const SIZE = 128;

/** Returns a canvas with the central square of the region (0, 0, width, height) of `source`. */
export function createThumbnail(source, width, height) {
  const canvas = Object.assign(document.createElement("canvas"), { width: SIZE, height: SIZE });
  const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
  const side = Math.min(width, height);
  // Scaled whole, because browsers disagree on a source rectangle in an image with an EXIF rotation.
  context.scale(SIZE / side, SIZE / side);
  context.drawImage(source, (side - width) / 2, (side - height) / 2);
  return canvas;
}
