// Steps as stacked bars. Where many share a bar it is the slowest of them, so no spike is hidden.

import { colour, h, hideTip, showTip } from "../lib/dom.js";
import { count, duration, known } from "../lib/format.js";
import { firstWhere } from "../lib/rows.js";
import { Viewport } from "../lib/viewport.js";
import { facts, swatch } from "../lib/widgets.js";
import { bars, chart, overlay, piled, STEP_AXIS, TIME_AXIS } from "./chart.js";

const PALE = "66";
const NARROWEST_BAR = 2;

/**
 * `steps` has the columns `step` and `phases` (a value for each of `names`, step after step), and perhaps the rest of
 * a `StepsSheet`. `stressed` is the one name to draw in full colour. `onchoose` gets the index of a step that is
 * clicked or reached by arrow key. The address keeps the zoom under `key`.
 * @param {Page} page
 */
export function stepChart(
  page,
  steps,
  names,
  { height, key = null, clips = false, stressed = null, colours = names, onchoose = null },
) {
  const { step, phases, traced, kind, median_us: usual, stride: thinning = 1 } = steps;
  const valueIn = (index, part) => phases[index * names.length + part];
  const totals =
    steps.duration ?? step.map((_, index) => names.reduce((sum, _, part) => sum + (valueIn(index, part) || 0), 0));
  const isSteady = (index) => !kind || steps.kinds[kind[index]] === "steady";
  const indexFrom = (number) => firstWhere(0, step.length, (index) => step[index] >= number);
  const fills = colours.map(colour);
  const state = {
    bars: [],
    sums: piled(
      names.map(() => []),
      0,
    ),
    stride: 1,
    top: 1,
    ends: [0, 1],
    chosen: null,
  };

  const width = () => state.stride * (state.stride / view.span > 4 / view.pixels ? 0.86 : 1);
  const series = names.map((name, part) =>
    bars({
      width,
      bottoms: () => state.sums[part],
      tops: () => state.sums[part + 1],
      fills: () =>
        state.bars.map(({ index }) => fills[part] + (isSteady(index) && (stressed ?? name) === name ? "" : PALE)),
    }),
  );
  const { element, plot } = chart(page, {
    label: "Time of each step",
    height,
    x: { ...STEP_AXIS, scale: { range: () => state.ends } },
    y: { ...TIME_AXIS, scale: { range: () => [0, state.top] } },
    series,
    data: [[], ...names.map(() => [])],
    afterDraw: () => overlay(plot, drawMarks),
  });
  const axis = { first: step[0] - 0.5, last: step.at(-1) + 0.5, narrowest: 4, key };
  const view = new Viewport(page, plot.over, update, axis);
  Object.assign(plot.over, { tabIndex: 0, role: "application", ariaLabel: "Steps" });
  const resizing = new ResizeObserver(update);
  resizing.observe(plot.over);
  page.signal.addEventListener("abort", () => resizing.disconnect());

  function barsInView(stride) {
    const found = [];
    let bar = null;
    for (let index = indexFrom(view.from - stride); index < step.length && step[index] < view.to + stride; index++) {
      const first = step[index] - (step[index] % stride);
      if (bar?.first !== first) {
        bar = { first, index, traced: false };
        found.push(bar);
      }
      if (totals[index] > totals[bar.index]) bar.index = index;
      if (traced?.[index]) bar.traced = true;
    }
    return found.filter(({ first }) => first + stride - 0.5 > view.from && first - 0.5 < view.to);
  }

  /** One slow start must not flatten the rest, so a few bars may pass the top. A mark says that they do. */
  function ceiling() {
    const heights = state.bars.map((bar) => totals[bar.index]).sort((a, b) => a - b);
    const most = heights.at(-1) ?? 1;
    return 1.04 * (clips ? Math.min(most, 4 * (heights[Math.floor((heights.length - 1) * 0.6)] || most)) : most) || 1;
  }

  function update() {
    if (!view.pixels) return;
    state.stride = thinning * Math.ceil((NARROWEST_BAR * view.span) / view.pixels / thinning);
    state.bars = barsInView(state.stride);
    state.sums = piled(
      names.map((_, part) => state.bars.map(({ index }) => valueIn(index, part))),
      state.bars.length,
    );
    Object.assign(state, { top: ceiling(), ends: [view.from, view.to] });
    const lefts = state.bars.map(({ first }) => first - 0.5 + (state.stride - width()) / 2);
    plot.setData([lefts, ...state.sums.slice(1)]);
    element.dataset.steps = `${Math.ceil(view.from) + 0}–${Math.floor(view.to)}`;
  }

  function drawMarks(context, x, y) {
    const [text, accent, bad] = ["text", "accent", "bad"].map(colour);
    state.bars.forEach(({ first, index, traced }, place) => {
      const left = Math.max(0, x(plot.data[0][place]));
      const across = Math.max(3, Math.min(x(view.to), x(plot.data[0][place] + width())) - left);
      const top = y(Math.min(totals[index], state.top));
      if (traced) Object.assign(context, { fillStyle: accent }).fillRect(left, y(0) + 1, across, 3);
      if (totals[index] > state.top) Object.assign(context, { fillStyle: bad }).fillText("▲", left + across / 2, -7);
      if (step[state.chosen] >= first && step[state.chosen] < first + state.stride) {
        Object.assign(context, { strokeStyle: text, lineWidth: 1.5 }).strokeRect(
          left - 1,
          top - 1,
          across + 2,
          y(0) - top + 2,
        );
      }
    });
    context.fillStyle = text;
    for (let left = 0; usual < state.top && left < view.pixels; left += 8)
      context.fillRect(left, Math.round(y(usual)), 3, 1);
  }

  function describe(index) {
    const remarks = [!isSteady(index) && steps.kinds[kind[index]], traced?.[index] && "traced"].filter(Boolean);
    const parts = names
      .map((label, part) => ({
        label,
        colour: colours[part],
        value: valueIn(index, part),
        share: valueIn(index, part) / totals[index],
      }))
      .filter(({ value }) => known(value));
    return { title: `Step ${count(step[index])}: ${duration(totals[index])}`, remark: remarks.join(", "), parts };
  }

  function choose(index) {
    state.chosen = Math.max(0, Math.min(step.length - 1, index));
    const number = step[state.chosen];
    const middle = number < view.from || number > view.to ? number : (view.from + view.to) / 2;
    view.show(middle - view.span / 2, middle + view.span / 2);
    onchoose?.(state.chosen);
  }

  function barAt({ offsetX }) {
    const number = view.valueAt(offsetX) + 0.5;
    return state.bars.find(({ first }) => number >= first && number < first + state.stride);
  }

  view.listen({
    hover(event) {
      const bar = barAt(event);
      if (!bar) return hideTip();
      const { title, remark, parts } = describe(bar.index);
      showTip(
        event,
        h("b", `${title} `),
        h("span.note", remark),
        facts(...parts.map((part) => [[swatch(part.colour), part.label], duration(part.value)])),
        state.stride > 1 && h("span.note", `the slowest of ${count(state.stride)} steps`),
      );
    },
    click: (event) => barAt(event) && choose(barAt(event).index),
    keys: { ArrowLeft: () => choose((state.chosen ?? 1) - 1), ArrowRight: () => choose((state.chosen ?? -1) + 1) },
  });

  const zoomTo = (number) => view.show(number - 30 * thinning, number + 30 * thinning);
  return {
    element,
    describe,
    reveal(number) {
      zoomTo(number);
      if (step[indexFrom(number)] === number) choose(indexFrom(number));
    },
    /** Takes up a step from the address, and leaves any zoom there as it is. */
    restore(number) {
      if (step[indexFrom(number)] === number) {
        state.chosen = indexFrom(number);
        onchoose?.(state.chosen);
      }
      if (!view.isRestored && number >= view.first && number <= view.last) zoomTo(number);
    },
  };
}
