// How much arithmetic a step does, and how near the hardware's limits.

import { KIND_COLOURS, rooflineChart } from "../charts/roofline.js";
import { h } from "../lib/dom.js";
import { count, duration, flops, number, percent, perSecond } from "../lib/format.js";
import { names, numbers, table, words } from "../lib/table.js";
import { card, empty, isAbsent, legend, note, toolbar, withCode } from "../lib/widgets.js";

/** @type {View<FlopsSheet>} */
export default {
  title: "FLOPs",
  order: 64,
  ofRank: true,
  render: (page, { sentences: [first, ...rest], roofline }) => [
    first &&
      card(
        "Arithmetic",
        null,
        h("p.headline.long", first),
        rest.map((each) => note(each)),
      ),
    isAbsent(roofline) ? empty(roofline) : [picture(page, roofline), byShape(page, roofline.points)],
  ],
};

/**
 * @param {Page} page
 * @param {Roofline} roofline
 */
function picture(page, roofline) {
  const kinds = [...new Set(roofline.points.map(({ kind }) => kind))];
  return card(
    "Roofline",
    "the rows of the table that take any time; larger circles took longer",
    toolbar(h("p", withCode(roofline.remark)), legend(...kinds.map((kind) => [KIND_COLOURS[kind], kind]))),
    rooflineChart(page, roofline),
  );
}

/**
 * @param {Page} page
 * @param {Point[]} points
 */
function byShape(page, points) {
  return card(
    "Operators by shape",
    "sums over all that was traced",
    table(
      page,
      points,
      [
        words("#", "number", { format: String }),
        names("Operator", ({ row }) => row.name),
        words("Shapes", ({ row }) => row.shapes),
        numbers("Calls", ({ row }) => row.calls, count),
        numbers("FLOP/byte", ({ row }) => row.flops_per_byte, number),
        numbers("Rate", ({ row }) => row.flops_per_second, perSecond(flops)),
        numbers("Of the roof", "of_roof", percent),
        numbers("Time", ({ row }) => row.time_us, duration, { bar: ({ kind }) => KIND_COLOURS[kind] }),
      ],
      { sort: "Time", search: true, limit: 15 },
    ),
  );
}
