// Steps that stuck, and steps that became slower and stayed so.

import { h } from "../lib/dom.js";
import { hungRanks } from "../lib/failures.js";
import { count, counted, duration, layerName, signed } from "../lib/format.js";
import { names, numbers, table, words } from "../lib/table.js";
import { card, caution, empty, layerLink, lineLink, link, note } from "../lib/widgets.js";

/** @type {View<StallsSheet>} */
export default {
  title: "Stalls",
  order: 66,
  render: (page, sheet) => [
    hungRanks(page),
    sheet.unended.map(({ sentence, row }) =>
      caution(
        sentence,
        ". ",
        row.file && page.report.has_source && lineLink(page, row.file, row.line, "Open its line →", { rank: row.rank }),
      ),
    ),
    sheet.unended_total > sheet.unended.length && note(`${count(sheet.unended_total)} steps had not ended in all.`),
    sheet.stalls.length > 0 && stallTable(page, sheet),
    sheet.slowdowns.map((each) => slowdown(page, each)),
    sheet.absence && empty(sheet.absence),
    Object.entries(sheet.elsewhere).map(([stage, number]) =>
      h(
        "p",
        link(`${counted(number, "stall")} in ${stage} →`, () => page.go({ view: "stalls", stage })),
      ),
    ),
  ],
};

/**
 * @param {Page} page
 * @param {StallsSheet} sheet
 */
function stallTable(page, { stalls, total }) {
  return card(
    `Stalls in ${page.stage}`,
    `steps far slower than their neighbours${total > stalls.length ? ` · the longest ${count(stalls.length)} of ${count(total)}` : ""}`,
    table(
      page,
      stalls,
      [
        numbers("Step", "step", count, {
          cell: ({ rank, step }) => link(count(step), () => page.go({ view: "steps", rank, step })),
        }),
        page.report.ranks.length > 1 && numbers("Rank", "rank", String),
        words("Phase", "phase"),
        names("Where", (row) => row.where ?? "(no stack was taken)", {
          wraps: true,
          cell: (row) => lineLink(page, row.file, row.line, row.where ?? "(no stack was taken)", { rank: row.rank }),
        }),
        numbers("Usual", "usual_us", duration),
        numbers("Took", "duration_us", duration, { bar: (row) => row.phase ?? "bar" }),
      ],
      { sort: "Took", limit: 20 },
    ),
  );
}

/**
 * @param {Page} page
 * @param {Slowdown} slowdown
 */
function slowdown(page, { sentence, rows }) {
  const [{ rank, step }] = rows;
  const nameOf = (row) => (row.kind === "layer" ? layerName(row.model, row.name) : row.name);
  return card(
    `Slowdown, traced from step ${count(step)}`,
    [
      "for each traced step, beside the stage's first window · ",
      link("open in the timeline", () => page.go({ view: "timeline", rank, step })),
    ],
    h("p.headline.long", sentence),
    table(
      page,
      rows.filter((row) => row.kind !== "step"),
      [
        words("Kind", "kind"),
        names("Name", nameOf, {
          cell: (row) =>
            row.kind === "layer" ? layerLink(page, row.model, row.name, nameOf(row), { rank }) : row.name,
        }),
        numbers("Before", "base_us", duration),
        numbers("After", "new_us", duration),
        numbers("Change", "change_us", signed(duration), { bar: (row) => (row.change_us > 0 ? "bad" : "good") }),
      ],
      { id: `slowdown${step}`, sort: "Change", limit: 12 },
    ),
  );
}
