// Why a job stopped: ranks that hang, and memory that ran out.

import { h } from "./dom.js";
import { layerName, size } from "./format.js";
import { names, numbers, table } from "./table.js";
import { card, facts, lineLink, split } from "./widgets.js";

const MOST_HANGS = 6;

function failure(title, ...children) {
  const element = card(title, null, children);
  element.classList.add("failure");
  return element;
}

/** @param {Page} page */
export function hungRanks(page) {
  const { hang_title: title, hangs } = page.report;
  const entry = ({ ranks, state, row }) => [
    row.is_cause ? h("b.bad", ranks) : ranks,
    [state, row.file && h("p", lineLink(page, row.file, row.line), ` in ${row.function}`)],
  ];
  const more =
    hangs.length > MOST_HANGS &&
    h("details", h("summary", "More places"), facts(...hangs.slice(MOST_HANGS).map(entry)));
  return title && failure(title, facts(...hangs.slice(0, MOST_HANGS).map(entry)), more);
}

/** @param {Page} page */
export function outOfMemory(page) {
  const { out_of_memory: error, held_then: holders } = page.report;
  return (
    error &&
    failure(
      error.title,
      error.row.file && h("p", lineLink(page, error.row.file, error.row.line)),
      h("p", error.amounts),
      split(holders, size),
      error.held.length > 0 &&
        table(
          page,
          error.held,
          [
            names("Held by", (row) => layerName(row.model, row.name)),
            numbers("Parameters", "parameter_bytes", size),
            numbers("Gradients", "gradient_bytes", size),
            numbers("Optimizer state", "optimizer_bytes", size),
            numbers("Activations", "activation_bytes", size, { bar: "tone-4" }),
          ],
          { id: "held", limit: 6 },
        ),
    )
  );
}
