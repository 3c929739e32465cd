// What every chart shares. uPlot draws them.

import { colour, h, hideTip, showTip } from "../lib/dom.js";
import { count, known, SIZE_UNITS, TIME_UNITS } from "../lib/format.js";
import { ticks } from "../lib/viewport.js";
import uPlot from "../vendor/uplot.js";

const FINEST = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });

/** An axis with round values in the largest unit that it reaches. */
function unitAxis(units, smallest) {
  const unitOf = (most) => units.find(([, size]) => most >= 2 * size) ?? [smallest, 1];
  return {
    splits(_plot, _index, least, most, gap) {
      const [, size] = unitOf(most);
      return ticks(least / size, most / size, (most - least) / gap).map((value) => value * size);
    },
    values(_plot, values) {
      const [name, size] = unitOf(values.at(-1));
      return values.map((value) => (value ? `${FINEST.format(value / size)} ${name}` : "0"));
    },
  };
}

export const TIME_AXIS = unitAxis(TIME_UNITS, "µs");
export const SIZE_AXIS = unitAxis(SIZE_UNITS, "B");
export const STEP_AXIS = {
  label: "step",
  space: 70,
  grid: { show: false },
  incrs: Array.from({ length: 30 }, (_, index) => [1, 2, 5][index % 3] * 10 ** Math.floor(index / 3)),
  values: (_plot, values) => values.map((value) => count(value)),
};

/**
 * `x` and `y` are settings of uPlot's axes, each with those of its `scale`. `tip` gets a point in the axes' values.
 * @param {Page} page
 * @param {{label: string, height: number, x: object, y: object, series: uPlot.Series[], data: uPlot.AlignedData,
 *   tip?: (x: number, y: number) => Child, afterDraw?: (plot: uPlot) => void}} options
 */
export function chart(page, { label, height, x, y, series, data, tip, afterDraw }) {
  const element = h(".chart", {
    role: "group",
    "aria-label": label,
    "aria-busy": true,
    style: { height: `${height}px` },
  });
  const font = `11px ${getComputedStyle(document.body).fontFamily}`;
  const lines = { stroke: colour("line"), width: 1 };
  const axis = ({ scale: _ = null, ...own }, size) => ({
    ...{ font, size, stroke: colour("muted"), labelFont: font, labelSize: 16, grid: lines, ticks: { show: false } },
    ...own,
  });
  const scaleOf = (own) => ({ time: false, ...own.scale });
  const plot = new uPlot(
    {
      width: 600,
      height,
      padding: [14, 24, 0, 0],
      scales: { x: scaleOf(x), y: { range: (_plot, _least, most) => [0, most * 1.04 || 1], ...scaleOf(y) } },
      axes: [axis({ space: 80, ...x }, 24), axis({ space: 40, ...y }, 64)],
      series: [{}, ...series.map((each) => ({ points: { show: false }, ...each }))],
      legend: { show: false },
      cursor: { show: false },
      hooks: { draw: afterDraw ? [afterDraw] : [] },
    },
    data,
    element,
  );
  const observer = new ResizeObserver(() => {
    if (!element.clientWidth) return;
    plot.setSize({ width: element.clientWidth, height });
    element.ariaBusy = null;
  });
  observer.observe(element);
  page.signal.addEventListener("abort", () => {
    observer.disconnect();
    plot.destroy();
  });
  /** @returns {[number, number]} */
  const pointAt = (event) => [plot.posToVal(event.offsetX, "x"), plot.posToVal(event.offsetY, "y")];
  const hover = (event) => {
    const content = tip?.(...pointAt(event));
    if (content) showTip(event, content);
    else hideTip();
  };
  if (tip) plot.over.addEventListener("pointermove", hover);
  plot.over.addEventListener("pointerleave", hideTip);
  return { element, plot, pointAt };
}

/**
 * A series of bars of one width, which begin at the chart's x values. Each function is asked at every redraw.
 * @param {{width: () => number, bottoms: () => number[], tops: () => number[], fills: () => string[]}} shape
 * @returns {uPlot.Series}
 */
export function bars({ width, bottoms, tops, fills }) {
  const facet = (values) => ({ unit: 1, values });
  const disp = { x0: facet((plot) => plot.data[0]), size: facet(() => [width()]), y0: facet(bottoms), y1: facet(tops) };
  let colours = [];
  // With no GPU, one path of a thousand bars takes twenty times as long to fill as the bars do one by one.
  function each({ ctx: context, bbox }, _series, index, left, top, across, down) {
    const from = Math.round(Math.max(left, bbox.left));
    const to = Math.round(Math.min(left + across, bbox.left + bbox.width));
    const highest = Math.max(top, bbox.top);
    context.fillStyle = colours[index];
    if (to >= from && top + down > highest)
      context.fillRect(from, highest, Math.max(1, to - from), top + down - highest);
  }
  const lay = uPlot.paths.bars({ disp, each });
  function paths(plot, series, first, last) {
    colours = fills();
    plot.ctx.save();
    lay(plot, series, first, last);
    plot.ctx.restore();
    return null;
  }
  return { width: 0, paths };
}

/** Running sums of `layers`, each a list of heights. The first is all zeros. */
export function piled(layers, length) {
  const sums = [Array(length).fill(0)];
  for (const layer of layers)
    sums.push(sums.at(-1).map((below, index) => below + (known(layer[index]) ? layer[index] : 0)));
  return sums;
}

/** Calls `draw(context, x, y)` to write over a chart in CSS pixels, where `x` and `y` place the axes' values. */
export function overlay(plot, draw) {
  const { ctx: context, bbox } = plot;
  context.save();
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, bbox.left, bbox.top);
  Object.assign(context, {
    font: `11px ${getComputedStyle(document.body).fontFamily}`,
    textAlign: "center",
    textBaseline: "middle",
  });
  draw(
    context,
    (value) => plot.valToPos(value, "x"),
    (value) => plot.valToPos(value, "y"),
  );
  context.restore();
}
