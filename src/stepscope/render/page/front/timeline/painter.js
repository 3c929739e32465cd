// Draws a window's lanes. A frame's cost follows the pixels, and not the number of spans.

import { colour } from "../lib/dom.js";
import { TIME_UNITS } from "../lib/format.js";
import { ticks } from "../lib/viewport.js";

export const GUTTER = 132;
export const RULER = 24;
const LANE = 18;
const TRACK_GAP = 8;
const SHADES = [0.62, 0.78, 0.92];
const DIMMED = 0.14;
const NARROWEST_LABEL = 36;
const MOST_JOINS = 60;

export class Painter {
  constructor(lanes, phases) {
    this.lanes = lanes;
    this.colours = Object.fromEntries(
      ["text", "muted", "line", "surface", "raised", "mono"].map((name) => [name, colour(name)]),
    );
    const fills = [colour("bar"), ...phases.map(colour)];
    // Pale shades in either theme, so that one dark ink reads on all of them.
    this.bright = Uint32Array.from(fills.flatMap((fill) => SHADES.map((shade) => pixel(fill, "#ffffff", shade))));
    this.dim = Uint32Array.from(fills.flatMap((fill) => SHADES.map(() => pixel(fill, this.colours.surface, DIMMED))));
    this.strip = document.createElement("canvas");
    this.arrange();
  }

  /** Gives each track and lane its distance from the top. A folded track shows its first lane alone. */
  arrange() {
    this.tops = [];
    this.tracks = this.lanes.tracks.filter((track) => track.lanes);
    let y = RULER + TRACK_GAP / 2;
    for (const track of this.tracks) {
      track.top = y;
      for (let depth = 0; depth < (track.folded ? 1 : track.lanes); depth++, y += LANE)
        this.tops[track.firstLane + depth] = y;
      y += TRACK_GAP;
      track.bottom = y;
    }
    this.height = y;
  }

  laneAt(y) {
    return this.tops.findIndex((top) => y >= top && y < top + LANE);
  }
  trackAt(y) {
    return this.tracks.find((track) => y >= track.top && y < track.bottom);
  }

  /** `lit` lists, by lane, the spans to pick out from the rest. */
  draw(context, width, height, view, { scroll, lit, chosen, joins }) {
    const { lanes, colours } = this;
    const scale = (width - GUTTER) / view.span;
    const x = (time) => GUTTER + (time - view.from) * scale;
    const visible = this.tops.flatMap((top, lane) =>
      top + LANE > scroll + RULER && top < scroll + height ? [lane] : [],
    );
    const marks = ticks(view.from, view.to, (width - GUTTER) / 130, 1);
    context.fillStyle = colours.line;
    for (const time of marks) context.fillRect(Math.round(x(time)), RULER, 1, height);
    for (const track of this.tracks) context.fillRect(0, track.bottom - TRACK_GAP / 2 - scroll, width, 1);

    // Each lane is one row of pixels, which is then stretched to the lane's height.
    const across = Math.max(1, Math.round((width - GUTTER) * devicePixelRatio));
    const image = new ImageData(across, visible.length || 1);
    const labels = visible.map((lane, index) => {
      const row = new Uint32Array(image.data.buffer, index * across * 4, across);
      const wide = this.rasterise(row, lanes.all[lane], view, lit ? this.dim : this.bright);
      return lit ? [wide, this.rasterise(row, lit[lane], view, this.bright)] : [[], wide];
    });
    Object.assign(this.strip, { width: image.width, height: image.height });
    this.strip.getContext("2d", { willReadFrequently: true }).putImageData(image, 0, 0);
    context.imageSmoothingEnabled = false;
    for (const [index, lane] of visible.entries())
      context.drawImage(this.strip, 0, index, across, 1, GUTTER, this.tops[lane] - scroll, width - GUTTER, LANE - 1);

    const box = (span) => {
      const left = Math.max(GUTTER, x(lanes.start[span]));
      return [left, this.tops[lanes.lane[span]] - scroll, Math.min(width, x(lanes.end[span])) - left];
    };
    context.save();
    context.font = `11px ${colours.mono}`;
    const letter = context.measureText("m").width;
    const write = (spans, ink) => {
      context.fillStyle = ink;
      for (const span of spans) {
        const [left, top, room] = box(span);
        const name = lanes.window.names[lanes.window.name[span]];
        const fits = Math.floor((room - 6) / letter);
        context.fillText(name.length > fits ? shortened(name, fits) : name, left + 4, top + LANE / 2, room - 6);
      }
    };
    for (const [dimmed, bright] of labels) {
      write(
        dimmed.filter((span) => !bright.includes(span)),
        colours.muted,
      );
      write(bright, "#10141b");
    }
    context.restore();
    if (chosen != null) this.drawChoice(context, box, x, scroll, chosen, joins);
    this.drawFrame(context, width, height, scroll, marks, x);
  }

  /** Fills a row of pixels, leaping over spans that fall in a pixel already filled. Returns those wide enough to label. */
  rasterise(row, list, view, palette) {
    const { start, end, window } = this.lanes;
    const scale = row.length / view.span;
    const wide = [];
    let filled = 0;
    for (let place = this.lanes.placeFrom(list, view.from); place < list.length && filled < row.length; ) {
      const span = list[place];
      if (start[span] > view.to) break;
      const left = Math.max(filled, Math.floor((start[span] - view.from) * scale));
      filled = Math.min(row.length, Math.max(left + 1, Math.floor((end[span] - view.from) * scale)));
      const shade =
        window.kind[span] < 0 && window.layer[span] < 0 ? SHADES.length - 1 : window.name[span] % SHADES.length;
      row.fill(
        palette[(window.phase[span] + 1) * SHADES.length + shade],
        left,
        filled - left > 4 ? filled - 1 : filled,
      );
      if (filled - left > NARROWEST_LABEL * devicePixelRatio) wide.push(span);
      place = this.lanes.placeFrom(list, view.from + filled / scale, place + 1);
    }
    return wide;
  }

  drawChoice(context, box, x, scroll, chosen, joins) {
    const { lanes } = this;
    const middle = (span) =>
      (this.tops[lanes.lane[span]] ?? lanes.tracks[lanes.window.track[span]].top) - scroll + LANE / 2;
    context.strokeStyle = this.colours.text;
    context.lineWidth = 1;
    context.beginPath();
    for (const [call, work] of joins.slice(0, MOST_JOINS)) {
      const [x0, y0, x1, y1] = [x(lanes.start[call]), middle(call), x(lanes.start[work]), middle(work)];
      context.moveTo(x0, y0);
      context.bezierCurveTo(x0, y1, x0, y1, x1, y1);
    }
    context.stroke();
    for (const span of new Set([...joins.slice(0, MOST_JOINS).flat(), chosen])) {
      const [left, top, room] = box(span);
      context.lineWidth = span === chosen ? 2 : 1;
      if (room >= 0) context.strokeRect(left - 0.5, top - 0.5, Math.max(2, room), LANE);
    }
  }

  /** The tracks' names and the ruler, over whatever ran under them. */
  drawFrame(context, width, height, scroll, marks, x) {
    const { colours } = this;
    context.fillStyle = colours.raised;
    context.fillRect(0, 0, GUTTER, height);
    context.fillStyle = colours.text;
    for (const track of this.tracks) {
      const y = Math.min(Math.max(track.top - scroll, RULER + 2), track.bottom - TRACK_GAP - LANE - scroll) + LANE / 2;
      if (track.lanes > 1)
        context.fill(new Path2D(track.folded ? `M8 ${y - 4}l5 3.5l-5 3.5z` : `M6.5 ${y - 3}h7l-3.5 5z`));
      context.fillText(track.name, 19, y, GUTTER - 24);
    }
    context.fillStyle = colours.raised;
    context.fillRect(0, 0, width, RULER);
    context.fillStyle = colours.muted;
    const gapUs = (marks[1] - marks[0]) / 1000 || 1;
    const [unit, us] = TIME_UNITS.slice(2).find(
      ([, length]) => marks.at(-1) / 1000 >= length && gapUs >= length / 1000,
    ) ?? ["µs", 1];
    const digits = Math.max(0, Math.min(6, Math.ceil(-Math.log10(gapUs / us) - 1e-9)));
    for (const time of marks) {
      context.fillRect(Math.round(x(time)), RULER - 6, 1, 6);
      context.fillText(
        `${(time / 1000 / us).toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })} ${unit}`,
        x(time) + 4,
        RULER / 2,
      );
    }
  }
}

export function shortened(name, letters) {
  const bare = name.replace(/^(aten::|void |autograd::engine::evaluate_function: )/, "");
  return bare.length > letters ? `${bare.slice(0, letters - 1)}…` : bare;
}

/** A share of one `#rrggbb` colour over another, as the four bytes of a pixel. */
function pixel(over, under, share) {
  const channel = (hex, at) => parseInt(hex.slice(at, at + 2), 16);
  const bytes = [1, 3, 5].map((at) => channel(over, at) * share + channel(under, at) * (1 - share));
  return new Uint32Array(Uint8Array.of(...bytes, 255).buffer)[0];
}
