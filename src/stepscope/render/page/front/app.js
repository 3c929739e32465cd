// The frame around the views: which one shows, for which stage and rank, and in which theme.

import { fill, h, hideTip } from "./lib/dom.js";
import { ranges } from "./lib/format.js";
import { unpack } from "./lib/parts.js";
import { carried, ownAddress, Place } from "./lib/place.js";
import { isTyping } from "./lib/viewport.js";
import { empty, isAbsent, link, select } from "./lib/widgets.js";

const SYSTEM_IS_DARK = matchMedia("(prefers-color-scheme: dark)");
document.documentElement.dataset.theme = SYSTEM_IS_DARK.matches ? "dark" : "light";

/**
 * Shows a source's page in `root`. `heading` stands in place of the run's name. Aborting `signal` ends it.
 * @param {HTMLElement} root
 * @param {Source} source
 * @param {{heading?: Child, signal?: AbortSignal, address?: Address}} options
 */
export async function mount(root, source, { heading, signal, address = ownAddress } = {}) {
  const part = partsOf(source);
  const [{ label, colours, report, views: paths }] = await part("frame");
  const views = await viewsOf(source, paths, report);
  if (signal?.aborted) return;
  for (const [phase, value] of Object.entries(colours)) document.documentElement.style.setProperty(`--${phase}`, value);

  const place = new Place(address, signal, show);
  const tabs = views.map(({ id, title }, index) =>
    h("button", { onclick: () => openView(id), "aria-keyshortcuts": index < 10 ? (index + 1) % 10 : null }, title),
  );
  const menu = h("nav", { "aria-label": "Views" }, views.length > 1 && tabs);
  const [pickers, main] = [h(".pickers"), h("main")];
  let leaving = new AbortController();
  let now = { view: views[0], stage: null, rank: 0 };

  function move(choices) {
    place.choices.view ??= now.view.id;
    place.move(choices);
    if (choices.view !== now.view.id) scrollTo(0, 0);
    show();
  }

  function openView(view) {
    const last = (view === now.view.id ? place.choices : place.lastIn.get(view)) ?? {};
    const choices = { ...last, view, finding: null };
    move(carried(choices, report ? whereIn(report, last) : {}, { stage: now.stage, rank: now.rank }));
  }

  async function show() {
    leaving.abort();
    leaving = new AbortController();
    hideTip();
    const view = views.find(({ id }) => id === place.choices.view) ?? views[0];
    now = { ...now, ...(report && whereIn(report, place.choices)), view };
    const { stage, rank } = now;
    const shown = Promise.withResolvers();
    const finding = findingOnShow(report, place.choices, now);
    /** @type {Page} */
    const page = {
      ...{ report, label, views, stage, rank, part, finding },
      phases: Object.keys(colours),
      get choices() {
        return place.choices;
      },
      evidence: (kind) => (finding?.row.evidence_in === kind ? finding : null),
      go: (to) => move({ stage: stage ?? "", rank, ...to }),
      remember: (chosen) => page.signal.aborted || place.remember(chosen),
      change(chosen) {
        place.remember(chosen);
        show();
      },
      signal: leaving.signal,
      shown: shown.promise,
    };
    const refocus = focusKeeper(root);
    for (const [index, tab] of tabs.entries()) tab.ariaCurrent = views[index] === view ? "page" : null;
    if (report) showPickers();
    main.ariaBusy = "true";
    const content = await contentOf(page, view, source);
    if (page.signal.aborted) return;
    fill(main, finding && evidenceBanner(page, finding), content).ariaBusy = null;
    main.dataset.view = view.id;
    // The evidence comes first, wherever the view would put it.
    const marked = finding && main.querySelector(".marked")?.closest("main > .card");
    if (marked) main.firstChild.after(marked);
    shown.resolve(undefined);
    refocus(tabs[views.indexOf(view)]);
    // `scrollIntoView` would also move the page, and any notebook around it.
    menu.scrollLeft = tabs[views.indexOf(view)].offsetLeft - menu.clientWidth / 2;
    if (place.choices.finding) main.querySelector(".marked")?.scrollIntoView({ block: "nearest" });
  }

  function showPickers() {
    const { stage, rank, view } = now;
    const stages = report.stages[report.ranks.indexOf(rank)];
    const pick = (to) => move(carried({ ...place.choices, view: view.id }, { stage, rank }, { stage, rank, ...to }));
    const named = stages.map((each) => [each, each ?? "outside steps"]);
    const numbered = report.ranks.map((each) => [each, each]);
    fill(
      pickers,
      report.is_live && h("span.live", { title: "The run was still going when this was read" }, "live"),
      stages.some(Boolean) && select("Stage", named, stage, (chosen) => pick({ stage: chosen })),
      numbered.length > 1 && select("Rank", numbered, rank, (chosen) => pick({ rank: chosen })),
    );
  }

  function onkeydown(event) {
    if (isTyping(event) || event.ctrlKey || event.metaKey || event.altKey) return;
    if (/^\d$/.test(event.key)) tabs[(Number(event.key) + 9) % 10]?.click();
    if (event.key === "/") {
      event.preventDefault();
      /** @type {HTMLElement} */ (main.querySelector("[type=search]"))?.focus();
    }
  }

  document.addEventListener("keydown", onkeydown, { signal });
  signal?.addEventListener("abort", () => leaving.abort());
  fill(root, masthead(heading ?? h("h1", { title: label }, label), pickers, themeButton(show, signal), menu), main);
  await show();
}

export function masthead(...children) {
  const bars = ["data", "forward", "backward"].map((phase) =>
    h("i", { style: { background: `var(--${phase}, var(--bar))` } }),
  );
  return h("header.masthead", h(".brand", h(".logo", bars), "stepscope"), children);
}

/** Each part is unpacked once, unless that fails. */
function partsOf(source) {
  const parts = new Map();
  return (name) => {
    if (!parts.has(name)) parts.set(name, source.bytes(name).then(unpack));
    parts.get(name).catch(() => parts.delete(name));
    return parts.get(name);
  };
}

/** @returns {Promise<View<unknown>[]>} */
async function viewsOf(source, paths, report) {
  const load = async (path) => ({ id: path.match(/(\w+)\.js$/)[1], ...(await source.module(path)).default });
  const views = await Promise.all(paths.map(load));
  return views.filter((view) => view.isOffered?.(report) ?? true).sort((a, b) => a.order - b.order);
}

/**
 * The rank and stage that an address names, or else those that the terminal would show.
 * @param {Summary} report
 */
function whereIn(report, choices) {
  const rank = report.ranks.find((each) => String(each) === choices.rank) ?? report.first_rank;
  const stages = report.stages[report.ranks.indexOf(rank)];
  const wanted = [choices.stage === "" ? null : choices.stage, report.first_stage, stages[0]];
  return { rank, stage: wanted.find((each) => stages.includes(each)) };
}

/** @param {Summary} report */
function findingOnShow(report, choices, { view, stage, rank }) {
  const finding = report?.findings[Number(choices.finding) - 1];
  const at = finding?.evidence;
  return at?.view === view.id && (at.stage ?? stage) === stage && (at.rank ?? rank) === rank ? finding : null;
}

/**
 * @param {Page} page
 * @param {View<unknown>} view
 */
async function contentOf(page, view, source) {
  const name = view.ofRank ? `${view.id}-${page.rank}` : view.id;
  if (!source.holds(name)) {
    const held = page.report.ranks.filter((rank) => source.holds(`${view.id}-${rank}`));
    return empty({
      absent: `This file leaves out rank ${page.rank}`,
      why: `To stay small, it holds this view of ${held.length === 1 ? "rank" : "ranks"} ${ranges(held)}. This command makes a page that has it.`,
      command: page.report.page_of_rank.replace("RANK", String(page.rank)),
    });
  }
  try {
    const sheet = (await page.part(name)).find(
      (each) => !("stage" in each && page.report) || each.stage === page.stage,
    );
    return isAbsent(sheet) ? empty(sheet) : await view.render(page, sheet);
  } catch (error) {
    console.error(error);
    return empty({ absent: "This view could not be shown", why: error.message });
  }
}

/**
 * @param {Page} page
 * @param {FindingCard} finding
 */
function evidenceBanner(page, { row, evidence }) {
  return h(
    ".evidence",
    h("p", h("b", `${evidence.finding}. ${row.title}. `), row.evidence),
    link("← The finding", () => page.go({ view: "answer", finding: evidence.finding })),
    link("Show everything", () => page.change({ finding: null })),
  );
}

/** Returns what gives the focus back, after a redraw, to the control that had it. */
function focusKeeper(root) {
  const focused = document.activeElement;
  const nameOf = (element) => `${element.tagName} ${element.ariaLabel ?? element.textContent}`;
  if (focused === root || !root.contains(focused)) return () => {};
  return (otherwise) => {
    if (document.activeElement !== document.body) return;
    const again = [...root.querySelectorAll(focused.tagName)].find((each) => nameOf(each) === nameOf(focused));
    (again ?? otherwise).focus({ preventScroll: true });
  };
}

function themeButton(redraw, signal) {
  const { dataset } = document.documentElement;
  const setTheme = (isDark) => {
    dataset.theme = isDark ? "dark" : "light";
    redraw();
  };
  SYSTEM_IS_DARK.addEventListener("change", () => setTheme(SYSTEM_IS_DARK.matches), { signal });
  const words = { "aria-label": "Switch between light and dark", title: "Light or dark" };
  return h("button.theme", { onclick: () => setTheme(dataset.theme !== "dark"), ...words }, h("i"));
}
