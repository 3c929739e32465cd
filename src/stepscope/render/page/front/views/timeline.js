// What ran when, on the host's threads and the device's streams.

import { h } from "../lib/dom.js";
import { count, counted, query, ranges } from "../lib/format.js";
import { code, empty, legend, note, searchBox, select, toggle, toolbar } from "../lib/widgets.js";
import { timelineChart } from "../timeline/chart.js";

/** @type {View<{absence: Absence}>} */
export default {
  title: "Timeline",
  order: 50,
  ofRank: true,
  async render(page, { absence }) {
    const all = (await page.part(`timeline-${page.rank}`)).filter((section) => !section.absence);
    const own = all.filter(({ stage }) => stage === page.stage);
    const windows = own.length || page.stage != null ? own : all;
    const held = windows.filter((window) => window.gap?.length);
    if (!held.length) return leftOut(page, windows) || empty(absence);
    const { choices } = page;
    const step = Number(choices.step ?? Number.NaN);
    const evidence = page.evidence("spans")?.names;
    const isEvidence = (name) => !evidence || evidence.includes(name);
    const window =
      held[choices.window] ??
      held.find((each) => each.kept_steps.includes(step)) ??
      held.find((each) => each.names.some(isEvidence)) ??
      held[0];
    const chart = timelineChart(page, window);
    const found = h(evidence ? "span.note.marked" : "span.note", { "aria-live": "polite" });

    function light() {
      const sought = query(page.choices.search);
      const isMatch =
        (sought || evidence) && ((name) => (sought ? name.toLowerCase().includes(sought) : isEvidence(name)));
      found.textContent = chart.light(isMatch, Boolean(page.choices.critical));
    }

    function lightPath(critical) {
      page.remember({ critical });
      light();
    }

    const search = searchBox(page, "search", "Search spans", light);
    search.addEventListener("keydown", (event) => event.key === "Enter" && chart.nextMatch(event.shiftKey ? -1 : 1));
    light();
    page.shown.then(() => chart.restore(step, Boolean(evidence)));
    const toWindow = (index) =>
      page.go({ ...page.choices, window: index, step: null, zoom: null, span: null, folded: null });
    return h(
      "section.card",
      { "aria-label": "Timeline" },
      toolbar(
        held.length > 1 &&
          select(
            "Window",
            held.map((each, index) => [index, title(each)]),
            held.indexOf(window),
            toWindow,
          ),
        search,
        toggle("Critical path", choices.critical, lightPath),
        found,
        legend(...page.phases.map((phase) => [phase]), ["bar", "no phase"]),
      ),
      leftOut(page, windows),
      chart.scroller,
      chart.details,
    );
  },
};

function title(window) {
  return (
    (window.steps.length ? `steps ${ranges(window.steps)}` : window.file) +
    (window.reason && window.reason !== "schedule" ? ` (${window.reason})` : "")
  );
}

function leftOut(page, windows) {
  const absent = windows.filter((window) => window.total && !window.gap);
  const sentences = windows
    .filter((window) => window.kept < window.total)
    .map(({ kept, kept_steps, is_split, total, steps }) => {
      const what = !kept_steps.length
        ? "the start"
        : `${is_split ? "the start of " : ""}${kept_steps.length === 1 ? "step" : "steps"} ${ranges(kept_steps)}`;
      return `It keeps ${what} of ${steps.length ? `steps ${ranges(steps)}` : "the trace"}: ${count(kept)} of ${counted(total, "span")}.`;
    });
  if (absent.length)
    sentences.push(
      `It leaves out ${absent.slice(0, 6).map(title).join("; ")}${absent.length > 6 ? `, and ${counted(absent.length - 6, "more window")}` : ""}.`,
    );
  return (
    sentences.length > 0 &&
    note(
      `A page cannot hold all that was traced. ${sentences.join(" ")} The tables count everything, and this writes it all: `,
      code(page.report.export),
    )
  );
}
