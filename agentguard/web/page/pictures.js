// One side of a picture's change.
import { fill, h } from "./dom.js";

const LARGEST_DRAWN = 2000; // pixels

/** @param {"Before" | "After"} side @param {string} address */
export function pictureView(side, address) {
  const [caption, frame, image] = [h("figcaption", {}, side), h("div"), new Image()];
  image.alt = `${side} the change`;
  image.src = address;
  image.decode().then(() => {
    const { naturalWidth: width, naturalHeight: height } = image;
    caption.append(h("span.quiet", {}, ` ${width} × ${height}`));
    if (!address.startsWith("data:image/svg")) return fill(frame, image);
    // As pixels, so that not even "open in a new tab" makes a document of it.
    const canvas = /** @type {HTMLCanvasElement} */ (h("canvas", { "role": "img", "aria-label": image.alt }));
    const scale = Math.min(devicePixelRatio, LARGEST_DRAWN / Math.max(width, height));
    Object.assign(canvas, { width: width * scale, height: height * scale });
    canvas.style.width = `${width}px`;
    canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
    fill(frame, canvas);
  }, () => fill(frame, "The browser cannot draw this picture."));
  return h(`figure.${side.toLowerCase()}`, {}, caption, frame);
}
