// Ranks by steps. A cell is how far a rank is from that step's median rank, since all ranks wait for the slowest.

import { colour, h, hideTip } from "../lib/dom.js";
import { count, duration, known, signed } from "../lib/format.js";
import { facts } from "../lib/widgets.js";
import { bars, chart, STEP_AXIS } from "./chart.js";

const MOST_BANDS = 64;
const SHADES = 16;

/** For the sum of some phases: each cell's time, its distance from its column's median, and each rank's mean distance. */
export function compareRanks({ ranks, steps, phases }, parts) {
  const width = phases.length / ranks.length / steps.length;
  const times = Float64Array.from({ length: ranks.length * steps.length }, (_, cell) => {
    const values = parts.map((part) => phases[cell * width + part]).filter(known);
    return values.length ? values.reduce((a, b) => a + b) : Number.NaN;
  });
  const medians = steps.map((_, column) => {
    const sorted = Float64Array.from(ranks, (_, row) => times[row * steps.length + column])
      .filter(known)
      .sort();
    return (sorted[sorted.length >> 1] + sorted[(sorted.length - 1) >> 1]) / 2;
  });
  const excess = times.map((time, cell) => time - medians[cell % steps.length]);
  const mean = (row) => {
    const own = excess.subarray(row * steps.length, (row + 1) * steps.length).filter(known);
    return own.reduce((a, b) => a + b, 0) / own.length;
  };
  return { times, excess, rows: ranks.map((rank, row) => ({ rank, row, excess: mean(row) })) };
}

/** Draws `rows`. Past what can be told apart, neighbours share a band, which shows the slowest of them in each step. */
export function heatMap(page, { steps, stride }, { times, excess }, rows, fullScale, onchoose) {
  const size = Math.ceil(rows.length / MOST_BANDS);
  const bands = Array.from({ length: Math.ceil(rows.length / size) }, (_, band) =>
    rows.slice(band * size, (band + 1) * size),
  );
  const bandHeight = Math.max(7, Math.min(26, Math.floor(448 / bands.length)));
  const cellOf = (row, column) => row.row * steps.length + column;
  const slowest = (band, column) =>
    band.reduce((worst, row) =>
      excess[cellOf(row, column)] > excess[cellOf(worst, column)] || !known(excess[cellOf(worst, column)])
        ? row
        : worst,
    );
  const [good, bad] = ["good", "bad"].map(colour);
  const shade = (value) => {
    const strength = Math.round(Math.min(1, Math.abs(value) / fullScale) * (SHADES - 1));
    return strength ? (value > 0 ? bad : good) + strength.toString(SHADES).repeat(2) : colour("raised");
  };
  const values = bands.map((band) => steps.map((_, column) => excess[cellOf(slowest(band, column), column)]));
  const tops = values.map((own, place) => own.map((value) => (known(value) ? place + 0.45 : null)));
  const series = values.map((own, place) =>
    bars({
      width: () => stride * (steps.length > 120 ? 1 : 0.96),
      bottoms: () => own.map(() => place - 0.45),
      tops: () => tops[place],
      fills: () => own.map(shade),
    }),
  );

  function at(x, y) {
    const [band, column] = [
      bands[Math.round(y)],
      steps.findIndex((first) => x + 0.5 >= first && x + 0.5 < first + stride),
    ];
    return band && column >= 0 ? { band, column, row: slowest(band, column) } : null;
  }

  function tip(x, y) {
    if (!at(x, y)) return null;
    const { band, column, row } = at(x, y);
    const when =
      stride > 1
        ? `steps ${count(steps[column])}–${count(steps[column] + stride - 1)}`
        : `step ${count(steps[column])}`;
    return [
      h("b", `Rank ${row.rank}, ${when}`),
      facts(
        ["Time", duration(times[cellOf(row, column)])],
        ["From the median rank", signed(duration)(excess[cellOf(row, column)])],
      ),
      band.length > 1 && h("span.note", `the slowest of ranks ${band[0].rank}–${band.at(-1).rank}; click to see each`),
    ];
  }

  const { element, plot, pointAt } = chart(page, {
    label: "Heat map of ranks by steps",
    height: bands.length * bandHeight + 54,
    x: { ...STEP_AXIS, scale: { range: () => [steps[0] - 0.5, steps.at(-1) + stride - 0.5] } },
    y: {
      scale: { dir: -1, range: () => [-0.5, bands.length - 0.5] },
      size: 76,
      grid: { show: false },
      splits: () => [...bands.keys()].filter((place) => place % Math.ceil(16 / bandHeight) === 0),
      values: (_plot, places) => places.map((place) => `rank ${bands[place][0].rank}`),
    },
    series,
    data: [steps.map((first) => first - 0.5), ...tops],
    tip,
  });
  plot.over.style.cursor = "pointer";
  plot.over.addEventListener("click", (event) => {
    const cell = at(...pointAt(event));
    hideTip();
    if (cell) onchoose(cell.band, steps[cell.column]);
  });
  return { element, size };
}
