// Each operator's rate against its arithmetic for each byte, under the most that the hardware allows.

import { colour, h } from "../lib/dom.js";
import { count, duration, FLOP_UNITS, flops, number, percent, perSecond } from "../lib/format.js";
import { grouped } from "../lib/rows.js";
import { facts, note } from "../lib/widgets.js";
import { chart, overlay } from "./chart.js";

export const KIND_COLOURS = { matrix: "tone-2", convolution: "tone-4", attention: "tone-7", recurrent: "tone-8" };
const MOST_POINTS = 500;
const LEAST = 0.002; // Of the longest one's time. Tiny calls would stretch the axes for nothing.
const NUMBERED = 12;
const NEAR_PIXELS = 16;

/** 1, 2 and 5 of each decade, or only the 1 where there are many. */
function logAxis(label, least, most, spell) {
  const multiples = most / least > 1e4 ? [1] : [1, 2, 5];
  const powers = Array.from({ length: 30 }, (_, index) => 10 ** (index - 6));
  const splits = powers
    .flatMap((power) => multiples.map((each) => each * power))
    .filter((at) => at >= least && at <= most);
  const scale = { distr: 3, range: () => [least, most] };
  return { label, scale, splits: () => splits, filter: (_plot, all) => all, values: () => splits.map(spell) };
}

function shortRate(value) {
  const [unit, size] = FLOP_UNITS.find(([, size]) => value >= size * 0.999) ?? ["FLOP", 1];
  return `${count(value / size)} ${unit}/s`;
}

/**
 * @param {Page} page
 * @param {Roofline} roofline
 */
export function rooflineChart(page, { flops_per_second: peak, bytes_per_second: bandwidth, points: all }) {
  const points = all.filter(({ row }) => row.time_us > LEAST * all[0].row.time_us).slice(0, MOST_POINTS);
  const [intensities, rates] = ["flops_per_byte", "flops_per_second"].map((key) => points.map(({ row }) => row[key]));
  const ridge = peak / bandwidth;
  const corners = [Math.min(ridge, ...intensities) / 2, ridge, Math.max(ridge, ...intensities) * 2];
  const roof = (intensity) => Math.min(peak, bandwidth * intensity);
  const diameter = ({ row }) => 6 + 5 * Math.round(4 * Math.sqrt(row.time_us / points[0].row.time_us));
  const along = [
    ...corners.map((x) => ({ x, point: null })),
    ...points.map((point) => ({ x: point.row.flops_per_byte, point })),
  ].sort((a, b) => a.x - b.x);
  const groups = [...grouped(points, (point) => `${point.kind} ${diameter(point)}`).values()];

  function tip(x, y) {
    const distance = ({ row }) =>
      Math.hypot(
        plot.valToPos(x, "x") - plot.valToPos(row.flops_per_byte, "x"),
        plot.valToPos(y, "y") - plot.valToPos(row.flops_per_second, "y"),
      );
    const nearest = points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
    const { row, of_roof } = nearest;
    return (
      distance(nearest) < NEAR_PIXELS && [
        h("b", `${nearest.number}. ${row.name}`),
        note(row.shapes),
        facts(
          ["Rate", `${perSecond(flops)(row.flops_per_second)}, ${percent(of_roof)} of the roof`],
          ["FLOP/byte", number(row.flops_per_byte)],
          ["Time", duration(row.time_us)],
        ),
      ]
    );
  }

  /** A number that would cover an earlier one is left to the tooltip. */
  function writeNumbers(context, x, y) {
    const written = [];
    context.fillStyle = colour("text");
    for (const { row, number: place } of points.slice(0, NUMBERED)) {
      const [left, top] = [x(row.flops_per_byte), y(row.flops_per_second)];
      if (written.some(([across, down]) => Math.hypot(across - left, down - top) < 13)) continue;
      written.push([left, top]);
      context.fillText(String(place), left, top + 0.5);
    }
    Object.assign(context, { textAlign: "right", fillStyle: colour("muted") });
    context.fillText(`roof: ${perSecond(flops)(peak)}`, x(corners[2]) - 4, y(peak) - 9);
  }

  const { element, plot } = chart(page, {
    label: "Roofline",
    height: 380,
    x: logAxis("FLOP for each byte moved", corners[0], corners[2], (value) => String(Number(value.toPrecision(1)))),
    y: {
      ...logAxis(null, Math.min(roof(corners[0]), ...rates) / 1.5, Math.max(peak, ...rates) * 2, shortRate),
      size: 88,
    },
    series: [
      { stroke: colour("muted"), width: 2, spanGaps: true },
      ...groups.map(([first]) => {
        const fill = `${colour(KIND_COLOURS[first.kind])}90`;
        return {
          paths: () => null,
          points: { show: true, size: diameter(first), width: 1, fill, stroke: colour("surface") },
        };
      }),
    ],
    data: [
      along.map(({ x }) => x),
      along.map(({ x, point }) => (point ? null : roof(x))),
      ...groups.map((group) => along.map(({ point }) => (group.includes(point) ? point.row.flops_per_second : null))),
    ],
    tip,
    afterDraw: (drawn) => overlay(drawn, writeNumbers),
  });
  return element;
}
