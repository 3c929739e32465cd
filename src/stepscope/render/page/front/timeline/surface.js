// A canvas that is sharp at any size.

import { h, hideTip } from "../lib/dom.js";

/** `draw(context, width, height)` works in CSS pixels. `redraw()` asks for it at the next frame. */
export function surface(page, label, draw) {
  const canvas = /** @type {HTMLCanvasElement} */ (
    h("canvas", { tabindex: 0, role: "application", "aria-label": label, onpointerleave: hideTip })
  );
  let waiting = false;

  function paint() {
    waiting = false;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    if (!width) return;
    const [across, down] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
    if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
    const context = canvas.getContext("2d");
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, width, height);
    context.font = `11px ${getComputedStyle(canvas).fontFamily}`;
    context.textBaseline = "middle";
    context.textAlign = "left";
    draw(context, width, height);
    canvas.dataset.drawn = "";
  }

  const observer = new ResizeObserver(paint);
  observer.observe(canvas);
  page.signal.addEventListener("abort", () => observer.disconnect());
  const redraw = () => {
    if (!waiting) requestAnimationFrame(paint);
    waiting = true;
  };
  return { canvas, redraw };
}
