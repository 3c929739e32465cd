// The page inside TensorBoard, under a menu of the log folder's runs and traces.

import { masthead, mount } from "./app.js";
import { fill, h } from "./lib/dom.js";
import { writeAddress } from "./lib/place.js";
import { empty, link } from "./lib/widgets.js";

const POLL_MS = 3000;
const KINDS = { run: "Runs", traces: "Folders of traces", trace: "Traces" };
const address = (path) => new URL(path, import.meta.url).href;

// TensorBoard makes this frame anew at a reload, so the place goes in its own address, after the tab's name.
const KEY = "stepscope_place";
const placeInAddress = () => new URLSearchParams(new URLSearchParams(parent.location.hash.slice(1)).get(KEY) ?? "");

/** @returns {Address} */
function addressOf(run) {
  return {
    owner: parent,
    read: placeInAddress,
    fragment(choices) {
      choices.set("run", run);
      const others = parent.location.hash
        .slice(1)
        .split("&")
        .filter((entry) => !entry.startsWith(`${KEY}=`));
      return [...others, `${KEY}=${encodeURIComponent(String(choices))}`].join("&");
    },
  };
}

/** @returns {Source} */
function servedSource({ name: profile, version }) {
  return {
    holds: () => true,
    module: (path) => import(address(path)),
    async bytes(name) {
      const response = await fetch(address(`part?${new URLSearchParams({ profile, version, name })}`));
      if (!response.ok) throw new Error(await response.text());
      return response.arrayBuffer();
    },
  };
}

export async function render() {
  await new Promise((onload) =>
    document.head.append(h("link", { rel: "stylesheet", href: address("page.css"), onload })),
  );
  const menu = /** @type {HTMLSelectElement} */ (
    h("select", { "aria-label": "Run or trace", onchange: () => choose(named(menu.value)) })
  );
  const news = h("span", { "aria-live": "polite" });
  const heading = h(".runs", menu, news);
  const say = (absent, why, command) =>
    fill(document.body, masthead(heading), h("main", empty({ absent, why, command })));
  let [profiles, listed, shown, closing] = [[], null, null, null];

  const named = (name) => profiles.find((profile) => profile.name === name);

  /** The view and the stage carry over, so that two runs are easy to compare. */
  function choose(profile) {
    const kept = [...placeInAddress()].filter(([key]) => ["view", "stage"].includes(key));
    writeAddress(addressOf(profile.name), "pushState", new URLSearchParams(kept));
    open(profile);
  }

  async function open(profile) {
    closing?.abort();
    closing = new AbortController();
    const { signal } = closing;
    shown = profile;
    showMenu();
    say(`Reading ${profile.name}`);
    try {
      await mount(document.body, servedSource(profile), { heading, signal, address: addressOf(profile.name) });
    } catch (error) {
      if (!signal.aborted) say(`${profile.name} cannot be shown`, error.message);
    }
  }

  function showMenu() {
    // Filling the menu again would close it under the user's hand.
    const names = JSON.stringify(profiles.map(({ name }) => name).sort());
    if (names !== listed) {
      listed = names;
      fill(
        menu,
        Object.entries(KINDS).map(([kind, label]) => {
          const own = profiles.filter((profile) => profile.kind === kind);
          return (
            own.length > 0 &&
            h(
              "optgroup",
              { label },
              own.map(({ name }) => h("option", { value: name }, name)),
            )
          );
        }),
      );
    }
    if (menu.value !== (shown?.name ?? "")) menu.value = shown?.name ?? "";
    menu.hidden = !profiles.length;
    const newest = () => named(shown?.name);
    if (!newest() || newest().version === shown.version) fill(news);
    else if (!news.firstChild)
      fill(
        news,
        link("Show the newest steps", () => open(newest())),
      );
  }

  async function poll() {
    const began = performance.now();
    try {
      // Behind another of TensorBoard's tabs, this frame has no width.
      if (!shown || (!document.hidden && innerWidth)) profiles = await (await fetch(address("profiles"))).json();
    } catch {
      // TensorBoard is away, and says so itself.
    }
    showMenu();
    if (!shown && profiles.length) {
      const first = named(placeInAddress().get("run")) ?? profiles[0];
      writeAddress(addressOf(first.name), "replaceState", placeInAddress());
      open(first);
    } else if (!shown)
      say(
        "No runs or traces yet",
        "They appear here once they are in TensorBoard's log folder.",
        "stepscope run -o LOGDIR PROGRAM",
      );
    // A large or remote folder is slow to list, and is then listed less often.
    setTimeout(poll, Math.max(POLL_MS, 5 * (performance.now() - began)));
  }

  const closed = new AbortController();
  const followBack = () => {
    const wanted = named(placeInAddress().get("run"));
    if (wanted && wanted.name !== shown?.name) open(wanted);
  };
  parent.addEventListener("popstate", followBack, { signal: closed.signal });
  addEventListener("pagehide", () => {
    closed.abort();
    closing?.abort();
  });
  poll();
}
