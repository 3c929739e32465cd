// How long a step takes, what bounds it, and what to change: the terminal's report.

import { nameOf, SHARE, timeColumns } from "../layers/tree.js";
import { h, share } from "../lib/dom.js";
import { hungRanks, outOfMemory } from "../lib/failures.js";
import { counted, duration, howMany, known, percent } from "../lib/format.js";
import { names, numbers, table, words } from "../lib/table.js";
import {
  card,
  caution,
  code,
  layerLink,
  lineLink,
  link,
  note,
  split,
  spoken,
  stack,
  withCode,
} from "../lib/widgets.js";

/** @type {View<AnswerSheet>} */
export default {
  title: "Answer",
  order: 10,
  ofRank: true,
  render(page, sheet) {
    const [warning, ...more] = page.report.warnings;
    return [
      hungRanks(page),
      outOfMemory(page),
      headline(page, sheet),
      findings(page, sheet),
      sheet.troubles.map(({ words, place }) =>
        caution(
          words,
          " ",
          link("See where →", () => page.go(place)),
        ),
      ),
      warning &&
        caution(
          withCode(warning),
          " ",
          more.length > 0 && link(counted(more.length, "more warning"), () => page.go({ view: "run" })),
        ),
      h(
        ".columns",
        lines(page, sheet),
        layers(page, sheet),
        work(page, sheet, "kernels"),
        work(page, sheet, "operators"),
      ),
      sheet.tracing && note(withCode(sheet.tracing)),
    ];
  },
};

/**
 * @param {Page} page
 * @param {AnswerSheet} sheet
 */
function headline(page, sheet) {
  const hasSteps = sheet.phases.length > 0;
  return (
    (sheet.step[0][0] || sheet.whole_job.length > 0) &&
    h(
      "section.card",
      { "aria-label": "Headline" },
      note(sheet.what_ran.join(" · ")),
      hasSteps ? spoken(sheet.step, "p.headline") : h("p.headline.long", withCode(sheet.step[0][0])),
      spoken(sheet.now),
      hasSteps && h(".section", split(sheet.phases, duration), note(`Phases are of ${sheet.phases_of}.`)),
      sheet.job_parts.length > 0 &&
        h(
          ".section.thin.whole-job",
          h(
            "p",
            spoken(sheet.whole_job, "span"),
            " ",
            link("See the job →", () => page.go({ view: "job" })),
          ),
          stack(sheet.job_parts, duration),
        ),
    )
  );
}

/** @param {Page} page */
function findings(page, sheet) {
  const all = page.report.findings;
  if (!all.length) return sheet.nothing_found.length > 0 && card("What to change", null, spoken(sheet.nothing_found));
  return card(
    "What to change",
    "the largest saving over the run first",
    all.map((each) => finding(page, each)),
  );
}

/**
 * @param {Page} page
 * @param {FindingCard} found
 */
function finding(page, found) {
  const { row, where, evidence, command } = found;
  const at = { rank: row.rank ?? page.rank, stage: row.stage ?? page.stage ?? "" };
  const { title } = page.views.find(({ id }) => id === evidence.view);
  const hasLine = found.source.length > 0;
  return h(
    page.choices.finding === String(evidence.finding) ? "article.finding.marked" : "article.finding",
    { "data-finding": row.id },
    h("span.place", String(evidence.finding)),
    h(
      ".about",
      h("h3", row.title, row.stage && row.stage !== page.stage && h("span.note", ` (${row.stage})`)),
      where && h("p.where", where),
    ),
    found.saves && saving(found),
    h(
      ".words",
      hasLine &&
        h(
          ".snippet",
          found.source.map((near) => sourceLine(near, row.line)),
        ),
      h("p.evidence-text", row.evidence),
      h("p.fix", h("b", "Fix: "), withCode(row.fix)),
      command && h("p", h("b", "Try: "), code(command)),
      h(
        ".links",
        h("button.link.to-evidence", { onclick: () => page.go(evidence) }, `See the evidence in ${title} →`),
        hasLine && evidence.view !== "source" && lineLink(page, row.file, row.line, "Open its line →", at),
        row.layer != null &&
          evidence.view !== "layers" &&
          layerLink(page, row.model, row.layer, "Open its layer →", at),
      ),
    ),
  );
}

/** @param {NearLine} near */
function sourceLine({ line, text, total_us: us }, own) {
  const pieces = [h("span.time", us ? duration(us) : ""), h("span.number", String(line)), h("span", text)];
  return h(line === own ? "p.own" : "p", pieces);
}

/** @param {FindingCard} found */
function saving({ saves, how_much: howMuch, shares: [middle, low, high] }) {
  const range = h("i.range", { style: { left: share(low), right: share(1 - high) } });
  return h(
    ".saving",
    h("strong", saves),
    known(middle) && [h(".rail", h("i", { style: { width: share(middle) } }), range), note(howMuch)],
  );
}

/**
 * @param {Page} page
 * @param {AnswerSheet} sheet
 */
function lines(page, { lines: rows }) {
  return (
    rows.length > 0 &&
    card(
      "Lines",
      page.stage ? "over all of the stage's steps" : "outside any step",
      table(
        page,
        rows,
        [
          names("Line", "name", { cell: (row) => lineLink(page, row.file, row.line, row.name) }),
          words("Phase", "phase"),
          numbers("In all", "total_us", duration, { bar: (row) => row.phase ?? "bar" }),
          numbers("Share", "share", percent),
        ],
        { id: "lines" },
      ),
    )
  );
}

/**
 * @param {Page} page
 * @param {AnswerSheet} sheet
 */
function layers(page, { layers: rows, period, on_device: onDevice }) {
  const open = ({ model, names: [layer] }) => page.go({ view: "layers", model, layer });
  const cell = (node) =>
    h(
      "p",
      { style: { "padding-left": `${node.depth * 12}px` } },
      link(nameOf(node), () => open(node)),
    );
  const columns = [
    names("Layer", "path", { cell }),
    ...timeColumns(onDevice ? "_device_us" : "_us").map((each) => ({ ...each, bar: null })),
    SHARE,
  ];
  return (
    rows.length > 0 &&
    card("Layers", `${onDevice ? "on the device, " : ""}${period}`, table(page, rows, columns, { id: "layers" }))
  );
}

/**
 * @param {AnswerSheet} sheet
 * @param {"kernels" | "operators"} of
 */
function work(page, sheet, of) {
  const open = (row) => page.go({ view: "operators", of, search: row.label });
  return (
    sheet[of].length > 0 &&
    card(
      of === "kernels" ? "Kernels" : "Operators",
      `${of === "kernels" ? "" : "self time on the host, "}${sheet.period}`,
      table(
        page,
        sheet[of],
        [
          names("Name", "label", { cell: (row) => link(row.label, () => open(row)) }),
          numbers("Calls", "calls", howMany),
          numbers("Time", "us", duration, { bar: "bar" }),
          numbers("Share", "share", percent),
        ],
        { id: of },
      ),
    )
  );
}
