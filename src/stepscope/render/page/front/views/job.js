// The whole run: by part, and over time.

import { bars, chart, piled, TIME_AXIS } from "../charts/chart.js";
import { colour, h } from "../lib/dom.js";
import { duration, percent } from "../lib/format.js";
import { card, facts, lineLink, link, meter, note, split, spoken, swatch } from "../lib/widgets.js";

/** @type {View<JobSheet>} */
export default {
  title: "Job",
  order: 14,
  ofRank: true,
  render: (page, sheet) => [
    card(
      "The whole job",
      null,
      spoken(sheet.sentence),
      split(
        sheet.parts.map(({ part }) => part),
        duration,
      ),
    ),
    card(
      "Over time",
      "what each moment was spent on",
      overTime(page, sheet),
      note("The profiler's pauses are known only in sum, and are drawn beside its windows."),
    ),
    card("What each part was doing", "activities and lines overlap", partsTable(page, sheet)),
  ],
};

/**
 * @param {Page} page
 * @param {JobSheet} sheet
 */
function overTime(page, { parts, whole_us: whole }) {
  const slices = parts[0].over_time.length;
  const sums = piled(
    parts.map((each) => each.over_time),
    slices,
  );
  const series = parts.map(({ part }, place) => {
    const fills = Array(slices).fill(colour(part.colour));
    return bars({
      width: () => whole / slices,
      bottoms: () => sums[place],
      tops: () => sums[place + 1],
      fills: () => fills,
    });
  });
  function tip(us) {
    const slice = Math.floor((us / whole) * slices);
    const present = parts.filter((each) => each.over_time[slice] > 0);
    const shares = present.map(({ part, over_time: own }) => [[swatch(part.colour), part.label], percent(own[slice])]);
    return [h("b", `At ${duration(us)}`), facts(...shares)];
  }
  return chart(page, {
    label: "The job over time",
    height: 190,
    x: { ...TIME_AXIS, scale: { range: () => [0, whole] } },
    y: {
      scale: { range: () => [0, 1] },
      size: 44,
      splits: () => [0, 0.5, 1],
      values: (_plot, all) => all.map((each) => percent(each)),
    },
    series,
    data: [sums[0].map((_, slice) => (slice * whole) / slices), ...sums.slice(1)],
    tip,
  }).element;
}

/**
 * @param {Page} page
 * @param {JobSheet} sheet
 */
function partsTable(page, { parts }) {
  const row = (selector, name, us, share, tone) =>
    h(selector, h("td.name", name), h("td.number", meter(duration(us), share, tone)), h("td.number", percent(share)));
  const rows = parts.flatMap(({ part, stage, activities, lines }) => {
    const name = stage ? link(part.label, () => page.go({ view: "steps", stage })) : part.label;
    const isMarked = page.evidence("job")?.names.includes(stage);
    const at = stage ? { stage } : {};
    return [
      row(isMarked ? "tr.group.marked" : "tr.group", name, part.value, part.share, part.colour),
      activities.map((each) => row("tr.inner", each.label, each.value, each.share, part.colour)),
      lines.map((each) =>
        row(
          "tr.inner",
          h(".mono", lineLink(page, each.file, each.line, `${each.phase ? `(${each.phase}) ` : ""}${each.name}`, at)),
          each.total_us,
          each.share,
          each.phase ?? part.colour,
        ),
      ),
    ];
  });
  const head = h("tr", h("th", "Part"), h("th.number.over-meter", "Time"), h("th.number", "Share"));
  return h(".scrolls", h("table", h("thead", head), h("tbody", rows)));
}
