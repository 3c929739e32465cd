// Operators and kernels, to sort and search.

import { h } from "../lib/dom.js";
import { duration, howMany, known, percent } from "../lib/format.js";
import { names, numbers, onlyEvidence, table, words } from "../lib/table.js";
import { card, choice, empty, isAbsent, note } from "../lib/widgets.js";

const LISTS = [
  ["operators", "Operators"],
  ["shapes", "By shape"],
  ["kernels", "Kernels"],
  ["annotations", "Your spans"],
];
const NOUNS = { operators: "Operator", shapes: "Operator", kernels: "Kernel", annotations: "Span" };

/** @type {View<OperatorsSheet>} */
export default {
  title: "Operators",
  order: 40,
  ofRank: true,
  render(page, sheet) {
    const [of] = LISTS.find(([name]) => name === page.choices.of) ?? LISTS.find(([name]) => !isAbsent(sheet[name]));
    return card(
      "Operators and kernels",
      sheet.period,
      h(
        ".overlaid",
        choice("Show", LISTS, of, (name) => page.change({ of: name })),
        isAbsent(sheet[of]) ? empty(sheet[of]) : list(page, of, sheet[of]),
      ),
      note(sheet.tracing),
    );
  },
};

/**
 * @param {Page} page
 * @param {Work[]} rows
 */
function list(page, of, rows) {
  const isOnHost = NOUNS[of] === "Operator";
  const time = isOnHost ? "Self time" : "Time";
  return table(
    page,
    rows,
    [
      names(NOUNS[of], (row) => (row.label === row.name ? row.name : `${row.label}\n${row.name}`), {
        cell: (row) => row.label,
      }),
      words(of === "shapes" ? "Shapes" : "Generated as", "remark"),
      words("Category", "category"),
      words("Tensor cores", (row) => (known(row.tensor_cores) ? (row.tensor_cores ? "yes" : "no") : null)),
      numbers("Calls", "calls", howMany),
      numbers(time, "us", duration, {
        bar: "bar",
        help: isOnHost ? "On the host, less the operators inside it" : null,
      }),
      numbers("Share", "share", percent, { help: "Of a traced step, or with no steps of all that is listed" }),
      numbers("In all", "total_us", duration, {
        help: `Over all that was traced${isOnHost ? ", with the operators inside it" : ""}`,
      }),
      numbers("Device, in all", "device_us", duration, {
        bar: "tone-2",
        help: "Of the device work that it launched, over all that was traced",
      }),
    ],
    { sort: time, search: true, ...onlyEvidence(page, of === "shapes" ? "operators" : of) },
  );
}
