// Rendering a mask's strokes. A stroke's points and width are fractions of the image's size.

export function drawStrokes(canvas, strokes, color) {
  const context = canvas.getContext("2d");
  context.clearRect(0, 0, canvas.width, canvas.height);
  Object.assign(context, { lineCap: "round", lineJoin: "round", strokeStyle: color, fillStyle: color });
  for (const { points, width, isEraser } of strokes) {
    const scaledPoints = points.map(([x, y]) => [x * canvas.width, y * canvas.height]);
    context.globalCompositeOperation = isEraser ? "destination-out" : "source-over";
    context.lineWidth = width * canvas.width;
    context.beginPath();
    context.arc(...scaledPoints[0], context.lineWidth / 2, 0, 2 * Math.PI); // a click has no length to stroke
    context.fill();
    context.beginPath();
    for (const point of scaledPoints) context.lineTo(...point);
    context.stroke();
  }
  return context;
}

/** Returns a PNG of the given size in which white is derained and black is kept, or null without a mask. */
export async function exportMask(mask, size) {
  if (!mask) return null;
  const canvas = Object.assign(document.createElement("canvas"), size);
  const [paint, background] = mask.mode === "protect" ? ["#000", "#fff"] : ["#fff", "#000"];
  const context = drawStrokes(canvas, mask.strokes, paint);
  Object.assign(context, { globalCompositeOperation: "destination-over", fillStyle: background });
  context.fillRect(0, 0, size.width, size.height);
  const png = await new Promise((resolve) => canvas.toBlob(resolve));
  if (!png) throw new Error(`this browser can't make a mask of ${size.width}x${size.height} pixels`);
  return png;
}
