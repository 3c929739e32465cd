// What the GPU did, why it idled, and what a step waits for.

import { h } from "../lib/dom.js";
import { count, duration, known, number, percent, perSecond, size } from "../lib/format.js";
import { names, numbers, onlyEvidence, table, words } from "../lib/table.js";
import { card, empty, figures, isAbsent, layerLink, split } from "../lib/widgets.js";

/** @type {View<DeviceSheet>} */
export default {
  title: "Device",
  order: 60,
  ofRank: true,
  render: (page, { devices, classes, path, copies }) => [
    isAbsent(devices) ? empty(devices) : devices.map((each) => device(page, each)),
    classes.length > 0 && categories(page, classes),
    path.length > 0 && criticalPath(page, path),
    copies.length > 0 && copyTable(page, copies),
  ],
};

/**
 * @param {Page} page
 * @param {Device} device
 */
function device(page, { row, sentences, splits }) {
  return card(
    `GPU ${row.device}`,
    [row.name, "all that was traced, in every stage"].filter(Boolean).join(" · "),
    h(
      page.evidence("devices") ? ".sentences.marked" : ".sentences",
      sentences.map((each) => h("p", each)),
    ),
    Object.entries(splits).map(([title, parts]) => h(".section", h("h3.note", title), split(parts, duration))),
    figures(
      ["Kernels", count(row.kernel_count), `${duration(row.kernel_us)} in all`],
      known(row.tensor_core_fraction) && ["Tensor cores", percent(row.tensor_core_fraction), "of compute"],
      known(row.launch_delay_us) && ["Launch delay", duration(row.launch_delay_us), "the median"],
      known(row.queue_depth) && ["Queue depth", number(row.queue_depth), "the mean at a launch"],
    ),
  );
}

/**
 * @param {Page} page
 * @param {Part[]} rows
 */
function categories(page, rows) {
  return card(
    "Kernels by category",
    "sums over this stage's traced steps",
    table(
      page,
      rows,
      [
        names("Category", "label"),
        numbers("Time", "value", duration, { bar: "bar" }),
        numbers("Share", "share", percent),
      ],
      { id: "classes", sort: "Time" },
    ),
  );
}

/**
 * @param {Page} page
 * @param {PathPart[]} rows
 */
function criticalPath(page, rows) {
  return card(
    "The critical path",
    "the chain of work that sets a traced step's length",
    table(
      page,
      rows,
      [
        names("Operator", ({ row }) => row.operator ?? "between operators"),
        words("Layer", ({ row }) => row.layer, {
          cell: ({ row }) => row.layer != null && layerLink(page, row.model, row.layer),
        }),
        words("Phase", ({ row }) => row.phase),
        words("On", ({ row }) => (row.on_device ? "GPU" : "host")),
        numbers("A step", ({ row }) => row.per_step_us, duration, { bar: ({ row }) => row.phase ?? "bar" }),
        numbers("Share", "share", percent),
      ],
      {
        id: "path",
        sort: "A step",
        limit: 12,
        marked: page.evidence("critical_path") && (({ row }) => row.operator == null),
        onlyMarked: true,
      },
    ),
  );
}

/**
 * @param {Page} page
 * @param {CopyRow[]} rows
 */
function copyTable(page, rows) {
  return card(
    "Copies",
    "sums over all that was traced",
    table(
      page,
      rows,
      [
        names("Copy", "name"),
        numbers("GPU", "device", count),
        numbers("Calls", "calls", count),
        numbers("Size", "bytes", size),
        numbers("Rate", "bytes_per_second", perSecond(size)),
        numbers("Time", "total_us", duration, { bar: "bar" }),
      ],
      { id: "copies", sort: "Time", ...onlyEvidence(page, "copies") },
    ),
  );
}
