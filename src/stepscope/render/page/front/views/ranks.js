// Which rank the others wait for, and in which collectives.

import { compareRanks, heatMap } from "../charts/heat_map.js";
import { h } from "../lib/dom.js";
import { hungRanks } from "../lib/failures.js";
import { count, duration, known, perSecond, signed, size } from "../lib/format.js";
import { descending, largest } from "../lib/rows.js";
import { names, numbers, onlyEvidence, table, words } from "../lib/table.js";
import { card, caution, choice, empty, isAbsent, legend, link, note, stack, toolbar } from "../lib/widgets.js";

const WHOLE = "whole step";

/** @type {View<RanksSheet>} */
export default {
  title: "Ranks",
  order: 68,
  isOffered: (report) => report.has_others,
  async render(page, sheet) {
    const grid = (await page.part("heat")).find(({ stage }) => stage === page.stage);
    const alone = {
      absent: "No ranks to compare",
      why: "These files are of one rank. Put the others' beside them, and give their folder.",
    };
    return [
      hungRanks(page),
      sheet.absent_ranks.map((sentence) => caution(sentence)),
      sheet.loads.length ? loads(page, sheet) : empty(alone),
      isAbsent(sheet.collectives) ? empty(sheet.collectives) : collectives(page, sheet.collectives),
      grid?.steps.length > 1 && ranksBySteps(page, sheet, grid),
    ];
  },
};

/**
 * @param {Page} page
 * @param {RanksSheet} sheet
 */
function loads(page, { loads: rows, sentence }) {
  const wholeOf = (row) => row.own_us + row.waiting_us;
  const longest = largest(rows, wholeOf);
  const blamed = page.evidence("balance")?.names;
  const nameOf = ({ rank }) =>
    page.report.ranks.includes(rank) ? link(`rank ${rank}`, () => page.go({ view: "answer", rank })) : `rank ${rank}`;
  return card(
    "Own work and waiting",
    "in the mean step · all wait for the rank with the most work of its own",
    toolbar(h("p", sentence), legend(...page.phases.map((phase) => [phase]), ["waiting"])),
    table(
      page,
      rows,
      [
        words("Rank", "rank", { cell: nameOf }),
        words("Host", "host"),
        rows.some((row) => row.status !== "finished") && words("Status", "status"),
        names("Step", () => "", { cell: (row) => h(".thin", stack(row.parts, duration, wholeOf(row) / longest)) }),
        numbers("Own work", "own_us", duration),
        numbers("Waiting", "waiting_us", duration, {
          help: rows.some((row) => known(row.bubble_us))
            ? "The pipeline's bubble"
            : "For other ranks, and for transfers",
        }),
        numbers("Mean step", "step_us", duration),
      ],
      { sort: "Own work", limit: 16, marked: (row) => blamed?.includes(String(row.rank)) },
    ),
  );
}

/**
 * @param {Page} page
 * @param {RanksSheet} sheet
 */
function ranksBySteps(page, sheet, grid) {
  const partsOf = (measure) => (measure === WHOLE ? [...page.phases.keys()] : [page.phases.indexOf(measure)]);
  const lead = (phase) => largest(compareRanks(grid, partsOf(phase)).rows, "excess");
  // Where ranks wait, the slow ones look quick.
  const telling = () =>
    descending(
      page.phases
        .filter((phase) => !sheet.holds_waiting.includes(phase))
        .map((phase) => ({ phase, lead: lead(phase) })),
      "lead",
    )[0];
  const measures = [...page.phases, WHOLE];
  const measure = measures.find((each) => each === page.choices.measure) ?? telling()?.phase ?? WHOLE;
  const compared = compareRanks(grid, partsOf(measure));
  // The colours reach their end at a rank's mean, so one odd step cannot wash out the rest. Noise stays pale.
  const fullScale =
    Math.max(largest(compared.rows, (row) => Math.abs(row.excess)) * 1.2, largest(sheet.loads, "step_us") * 0.1) || 1;
  const [first, last] = (page.choices.band ?? "").split("_").map(Number);
  const band = compared.rows.filter(({ rank }) => rank >= first && rank <= last);
  const choose = (rows, step) =>
    rows.length > 1
      ? page.change({ band: `${rows[0].rank}_${rows.at(-1).rank}` })
      : page.go({ view: "steps", rank: rows[0].rank, step });
  const map = heatMap(page, grid, compared, band.length ? band : compared.rows, fullScale, choose);
  return card(
    "Ranks by steps",
    "each rank's time, less that of the median rank in the same step",
    toolbar(
      choice(
        "Time in",
        measures.map((name) => [name, name]),
        measure,
        (chosen) => page.change({ measure: chosen }),
      ),
      band.length > 0 && link("← All ranks", () => page.change({ band: null })),
      h(".legend", h("span", signed(duration)(-fullScale), h("i.scale"), signed(duration)(fullScale))),
    ),
    map.element,
    note(
      "Steady steps only. ",
      map.size > 1 && `A row is the slowest of ${count(map.size)} ranks. `,
      grid.stride > 1 && `A column is the mean of ${count(grid.stride)} steps. `,
      sheet.holds_waiting.includes(measure) &&
        h("b", "Ranks wait for each other in this phase, so a late rank can look quick here."),
    ),
  );
}

/**
 * @param {Page} page
 * @param {Collective[]} rows
 */
function collectives(page, rows) {
  return card(
    "Collectives",
    "on the mean rank, in the traced steps",
    table(
      page,
      rows,
      [
        names("Collective", ({ row }) => row.name),
        words("Group", ({ row }) => row.group),
        numbers("Size", ({ row }) => row.bytes, size),
        numbers("Calls", ({ row }) => row.calls, count),
        numbers("In all", "in_all_us", duration, { bar: "bar" }),
        numbers("A call", ({ row }) => row.total_us, duration),
        numbers("Waiting", ({ row }) => row.wait_us, duration, { help: "In a call, for the last rank to arrive" }),
        numbers("Transfer", ({ row }) => row.transfer_us, duration),
        numbers("Bus speed", ({ row }) => row.bus_bytes_per_second, perSecond(size)),
        words("Most often last", ({ row }) => (known(row.last_rank) ? `rank ${row.last_rank}` : null)),
      ],
      { id: "collectives", sort: "In all", limit: 12, ...onlyEvidence(page, "collectives", ({ row }) => row.name) },
    ),
  );
}
