// What ran, on what, and any warnings.

import { h } from "../lib/dom.js";
import { count, duration, known, percent, signed } from "../lib/format.js";
import { names, numbers, table, words } from "../lib/table.js";
import { card, caution, code, facts, note, withCode } from "../lib/widgets.js";

/** @type {View<RunSheet>} */
export default {
  title: "Run",
  order: 70,
  render(page, { ranks, stages }) {
    const { warnings } = page.report;
    const own = stages.filter(({ rank }) => rank === page.rank);
    return [
      card("Warnings", null, warnings.length ? warnings.map((warning) => caution(withCode(warning))) : note("None.")),
      card(
        "What ran",
        ranks.length > 1 && `on rank ${page.rank}`,
        whatRan(
          page,
          ranks.find(({ rank }) => rank === page.rank),
        ),
      ),
      own.length > 0 && card("Stages", null, stageTable(page, own)),
      ranks.length > 1 && card("Ranks", null, rankTable(page, ranks)),
    ];
  },
};

/**
 * @param {Page} page
 * @param {Partial<RankRow>} rank
 */
function whatRan(page, rank = {}) {
  const cores = [
    known(rank.cores) && count(rank.cores),
    known(rank.threads) && `for ${count(rank.threads)} of torch's threads`,
    known(rank.queued) && `which queue for a core ${percent(rank.queued)} of the time that they could run`,
  ].filter(Boolean);
  return facts(
    ["Name", page.label],
    ["Command", rank.command && code(rank.command)],
    ["Recorded with", rank.options ? code(rank.options) : null],
    ["Status", rank.status],
    ["Host", rank.host],
    ["CPU", rank.cpu],
    cores.length > 0 && ["Cores", h(page.evidence("ranks") ? "p.marked" : "p", cores.join(", "))],
    ["Device", rank.device],
    ["Batch", rank.batch_shape],
    ["Python", rank.python],
    ["torch", rank.torch],
  );
}

/** @param {StageRow[]} rows */
const stageTable = (page, rows) =>
  table(
    page,
    rows,
    [
      names("Stage", "stage"),
      words("Bound by", "bound_by"),
      numbers("Steps", "steps", count),
      numbers("In the baseline", "baseline_steps", count),
      numbers("Traced", "traced_steps", count),
      numbers("Median", "median_us", duration),
      numbers("Mean", "mean_us", duration),
      numbers("In all", "total_us", duration),
    ],
    { id: "stages" },
  );

/** @param {RankRow[]} rows */
const rankTable = (page, rows) =>
  table(
    page,
    rows,
    [
      words("Rank", "rank", { format: String }),
      words("Status", "status"),
      words("Host", "host"),
      names("Device", (row) => row.device ?? row.cpu),
      numbers("Clock offset", "clock_offset_us", signed(duration), {
        help: "How far its clock is ahead of the first rank's",
      }),
    ],
    { search: true, limit: 16 },
  );
