// A stretch of one axis, to zoom and pan with the mouse and the keys.

import { hideTip } from "./dom.js";

/** The part from `from` to `to` of an axis that runs from `first` to `last`, drawn in `element`, right of a gutter. */
export class Viewport {
  /** The address keeps it under `key`, if that is given. */
  constructor(page, element, redraw, { first, last, narrowest, gutter = 0, key = null }) {
    this.page = page;
    this.element = element;
    this.redraw = redraw;
    this.first = first;
    this.last = last;
    this.narrowest = narrowest;
    this.gutter = gutter;
    this.key = key;
    this.from = first;
    this.to = last;
    this.pointer = 0.5;
    const [from, to] = (page.choices[key] ?? "").split("_").map(Number);
    this.isRestored = from < to;
    if (this.isRestored) this.fit(from, to);
  }

  get pixels() {
    return this.element.clientWidth - this.gutter;
  }
  get span() {
    return this.to - this.from;
  }
  valueAt(x) {
    return this.from + ((x - this.gutter) / this.pixels) * this.span;
  }

  fit(from, to) {
    const span = Math.min(this.last - this.first, Math.max(this.narrowest, to - from));
    this.from = Math.max(this.first, Math.min(this.last - span, (from + to - span) / 2));
    this.to = this.from + span;
  }

  show(from, to) {
    this.fit(from, to);
    const ends = [this.from, this.to].map((end) => Number(end.toFixed(2))).join("_");
    if (this.key) this.page.remember({ [this.key]: ends });
    this.redraw();
  }

  zoom(factor) {
    const span = Math.max(this.narrowest, this.span * factor);
    const from = this.from + (this.span - span) * this.pointer;
    this.show(from, from + span);
  }

  pan(fraction) {
    this.show(this.from + this.span * fraction, this.to + this.span * fraction);
  }
  reset() {
    this.show(this.first, this.last);
  }

  /** The wheel zooms, dragging pans, and so do W, A, S and D. A press that does not move is a click. */
  listen({ hover, click, dragVertically = null, keys: ownKeys }) {
    const { element, page } = this;
    let drag = null;
    const point = (event) => {
      this.pointer = Math.max(0, Math.min(1, (event.offsetX - this.gutter) / this.pixels));
    };
    element.addEventListener(
      "wheel",
      (event) => {
        if (event.offsetX < this.gutter) return;
        event.preventDefault();
        point(event);
        const lines = event.deltaMode ? 30 : 1;
        if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY))
          this.pan(((event.deltaX || event.deltaY) * lines) / this.pixels);
        else this.zoom(Math.exp(event.deltaY * lines * (event.ctrlKey ? 0.01 : 0.002)));
      },
      { passive: false },
    );
    element.addEventListener("pointerdown", (event) => {
      if (event.button) return;
      drag = { x: event.clientX, y: event.clientY, moved: false };
      element.setPointerCapture(event.pointerId);
    });
    element.addEventListener("pointermove", (event) => {
      point(event);
      if (!drag) return hover(event);
      const [dx, dy] = [drag.x - event.clientX, drag.y - event.clientY];
      if (!drag.moved && Math.hypot(dx, dy) < 4) return;
      drag = { x: event.clientX, y: event.clientY, moved: true };
      hideTip();
      this.pan(dx / this.pixels);
      dragVertically?.(dy);
    });
    element.addEventListener("pointerup", (event) => {
      if (drag && !drag.moved) click(event);
      drag = null;
    });
    element.addEventListener("pointercancel", () => {
      drag = null;
    });
    const keys = {
      w: () => this.zoom(0.75),
      s: () => this.zoom(1 / 0.75),
      a: () => this.pan(-0.1),
      d: () => this.pan(0.1),
      r: () => this.reset(),
      ...ownKeys,
    };
    document.addEventListener(
      "keydown",
      (event) => {
        const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
        const isMine = key.length === 1 ? !isTyping(event) : event.target === element;
        if (!keys[key] || !isMine || !element.isConnected || event.ctrlKey || event.metaKey || event.altKey) return;
        event.preventDefault();
        hideTip();
        keys[key]();
      },
      { signal: page.signal },
    );
  }
}

export const isTyping = (event) => event.target.matches?.("input[type=search], select");

/** Round values from `from` to `to`, about `wanted` of them. */
export function ticks(from, to, wanted, finest = 0) {
  const rough = (to - from) / Math.max(1, wanted);
  if (!(rough > 0)) return [];
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = Math.max(finest, power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough));
  const first = Math.ceil(from / gap);
  return Array.from({ length: Math.floor(to / gap) - first + 1 }, (_, index) => (first + index) * gap + 0);
}
