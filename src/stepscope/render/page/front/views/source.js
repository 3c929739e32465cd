// The user's files, with each line's time in the margin.

import { fill, h, share } from "../lib/dom.js";
import { count, duration, known } from "../lib/format.js";
import { descending, largest, total } from "../lib/rows.js";
import { names, numbers, table, words } from "../lib/table.js";
import { card, layerLink, link, note, select, toolbar } from "../lib/widgets.js";

// A column of the margin is there if it has this share of the file's time. The panel has all of a line's.
const WORTH_A_COLUMN = 0.005;
const MOST_LAYERS = 10;
const BEYOND_PHASES = { outside: "tone-3", workers: "tone-4", device: "tone-2" };
const HELP = {
  outside: "Before, between and after the steps",
  workers: "In the loaders' workers, summed",
  device: "Of the work that it launched",
};

/** @type {View<SourceSheet>} */
export default {
  title: "Source",
  order: 16,
  ofRank: true,
  render(page, { files, unplaced_us: unplaced }) {
    const file = files.find(({ path }) => path === page.choices.file) ?? files[0];
    const isAsked = ({ line }) => file.path === page.choices.file && String(line) === page.choices.line;
    const [panel, below] = [h(".panel"), h(".section")];
    const listing = listingOf(page, file, choose);

    function show(line) {
      listing.select(line);
      fill(panel, linePanel(page, file, line));
      fill(below, line.library && inLibraries(page, line));
    }

    function choose(line) {
      page.remember({ file: file.path, line: line.line });
      show(line);
    }

    const first = file.lines.find(isAsked) ?? descending(file.lines, "total_us")[0];
    show(first);
    page.shown.then(() => listing.reveal(first));
    const options = files.map((each) => [each.path, `${each.name} · ${duration(each.total_us)}`]);
    return h(
      ".with-panel.narrow",
      h(
        ".cards",
        card(
          file.name,
          `time over the whole run${page.stage ? `, of its ${page.stage} steps and outside any` : ""}`,
          files.length > 1 &&
            toolbar(select("File", options, file.path, (path) => page.go({ view: "source", file: path }))),
          listing.element,
          note(
            `${file.path}. A run keeps only the code near the lines that it saw, without strings and comments. In backward, a line has the time of what its forward made.`,
            unplaced > 0 && ` ${duration(unplaced)} of the job is on no line.`,
          ),
        ),
        below,
      ),
      panel,
    );
  },
};

/**
 * @param {Page} page
 * @param {SourceFile} file
 */
function listingOf(page, { path, lines, total_us: whole }, choose) {
  const colours = { ...Object.fromEntries(page.phases.map((phase) => [phase, phase])), ...BEYOND_PHASES };
  const columns = Object.keys(colours).filter(
    (name) => total(lines, (line) => line.margin?.[name]) > WORTH_A_COLUMN * whole,
  );
  const most = largest(lines, (line) => Math.max(0, ...Object.values(line.margin ?? {})));
  const evidence = page.evidence("lines")?.evidence;
  const time = (us, name) =>
    h(
      "td.time",
      us > 0 && [
        h("i", { style: { width: share(us / most), background: `var(--${colours[name]})` } }),
        h("span", duration(us)),
      ],
    );
  const text = ({ tokens, function: name }) =>
    tokens?.map(([kind, piece]) => (kind ? h(`span.${kind}`, piece) : piece)) ??
    h("span.note", name ? `in ${name}` : "(the run holds no text of this line)");
  const rows = lines.map((line, index) =>
    h(
      `tr${evidence?.file === path && evidence.line === line.line ? ".marked" : ""}${lines[index - 1]?.line < line.line - 1 ? ".apart" : ""}`,
      { "data-line": line.line, onclick: () => choose(line) },
      columns.map((name) => time(line.margin?.[name], name)),
      h("td.line", String(line.line)),
      h("td.text", text(line)),
    ),
  );
  const beside = (selector, content) => h(selector, h("td", { colspan: columns.length + 1 }), h("td", content));
  const body = lines.map((line, index) => [
    // Blank lines and comments are not kept, so a short gap need not hide any code.
    line.line - lines[index - 1]?.line > 3 && beside("tr.gap", "⋯"),
    rows[index],
    line.notes?.map(({ words, place }) =>
      beside(
        "tr.remark",
        link(words, () => page.go(place)),
      ),
    ),
  ]);

  function onkeydown(event) {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const next = move && lines[rows.indexOf(event.target) + move];
    if (!next || !rows.includes(event.target)) return;
    event.preventDefault();
    choose(next);
    rows[lines.indexOf(next)].focus();
  }

  const head = h(
    "tr",
    columns.map((name) => h("th.number", { title: HELP[name] }, name)),
    h("th"),
    h("th"),
  );
  const element = h(
    ".scrolls.listing",
    h("table", { role: "grid", "aria-label": "Source", onkeydown }, h("thead", head), h("tbody", body)),
  );
  return {
    element,
    select(chosen) {
      for (const [index, row] of rows.entries()) {
        Object.assign(row, {
          ariaSelected: String(lines[index] === chosen),
          tabIndex: lines[index] === chosen ? 0 : -1,
        });
      }
    },
    reveal(line) {
      element.scrollTop = rows[lines.indexOf(line)].offsetTop - element.clientHeight / 2;
    },
  };
}

/**
 * @param {Page} page
 * @param {SourceFile} file
 * @param {SourceLine} line
 */
function linePanel(page, file, { line, function: name, stays = [], library, layers = [] }) {
  const element = card(
    `${file.name}:${line}`,
    name && `in ${name}`,
    stays.length ? stays.map((each) => stay(each, !library)) : note("No sample fell on this line."),
    layers.length > 0 &&
      h(
        "",
        h("h3.note", "Layers that it runs in"),
        layers
          .slice(0, MOST_LAYERS)
          .map(([model, layer]) => h("p.one-line", { title: layer }, layerLink(page, model, layer))),
        layers.length > MOST_LAYERS && note(`and ${count(layers.length - MOST_LAYERS)} more`),
      ),
  );
  element.dataset.panel = "";
  return element;
}

/**
 * @param {Page} page
 * @param {SourceLine} line
 */
function inLibraries(page, { line, library }) {
  const functions = page.evidence("lines")?.names ?? [];
  return card(
    `Inside line ${line}`,
    "it runs whole steps through a library, and these are that library's functions",
    table(
      page,
      library,
      [
        names("Function", "function", { wraps: true }),
        words("During", (row) => [row.stage, row.phase ?? row.part.replace("_", " ")].join(" ")),
        numbers("Wall", "total_us", duration, { bar: (row) => row.phase ?? "bar" }),
      ],
      { id: "library", limit: 10, marked: (row) => functions.includes(row.function) },
    ),
  );
}

/** @param {Stay} row */
function stay({ during, callee, total_us: wall, cpu_us: cpu, device_us: device }, namesCallee) {
  const remarks = [
    known(cpu) && `CPU ${duration(cpu)}`,
    device > 0 && `device ${duration(device)}`,
    namesCallee && callee && `mostly ${callee}`,
  ];
  return h(".stay", during, h("b", duration(wall)), note(remarks.filter(Boolean).join(" · ")));
}
