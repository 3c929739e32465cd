// The user's place: every choice that a view depends on, kept in the address.

// These mean something else in another stage, so a switch puts them by until that stage is back.
const OF_A_STAGE = ["step", "zoom", "window", "span", "top", "folded"];
const OF_A_RANK = ["window", "span", "folded"];
// Browsers limit how often an address may change, and a drag changes the zoom in every frame.
const BURST = 20;
const REST_MS = 120;

/** @type {Address} */
export const ownAddress = {
  owner: window,
  read: () => new URLSearchParams(location.hash.slice(1)),
  fragment: String,
};

/** @param {Address} address */
export function writeAddress({ owner, fragment }, method, choices) {
  owner.history[method](owner.history.state, "", `${owner.location.href.split("#")[0]}#${fragment(choices)}`);
}

export class Place {
  /** @param {Address} address */
  constructor(address, signal, onmove) {
    this.address = address;
    /** @type {Choices} */
    this.choices = Object.fromEntries(address.read());
    /** Each view's last choices, to which its tab leads back. */
    this.lastIn = new Map();
    /** When the writes so far will have been paid for, at one for each rest. */
    this.paidAt = 0;
    /** The timer of a write that was put off. */
    this.waiting = null;
    signal?.addEventListener("abort", () => this.stopWaiting());
    const follow = () => {
      this.stopWaiting();
      this.choices = Object.fromEntries(address.read());
      onmove();
    };
    address.owner.addEventListener("popstate", follow, { signal });
  }

  /** @param {Chosen} chosen */
  remember(chosen) {
    this.choices = merged(this.choices, chosen);
    if (this.paidAt < performance.now() + BURST * REST_MS) this.write("replaceState");
    else this.waiting ??= setTimeout(() => this.write("replaceState"), REST_MS);
  }

  /** Moves to exactly these choices, as a new entry of the history. */
  move(choices) {
    if (this.waiting) this.write("replaceState");
    this.lastIn.set(this.choices.view, this.choices);
    this.choices = merged({}, choices);
    this.write("pushState");
  }

  stopWaiting() {
    clearTimeout(this.waiting);
    this.waiting = null;
  }

  write(method) {
    this.stopWaiting();
    this.paidAt = Math.max(this.paidAt, performance.now()) + REST_MS;
    try {
      writeAddress(this.address, method, new URLSearchParams(this.choices));
    } catch {
      // A notebook's frame has no address of its own.
    }
  }
}

/** The same choices in another stage or rank. `from` and `to` are `{stage, rank}`. */
export function carried(choices, from, to) {
  const next = { ...choices, ...to };
  const [before, after] = [from.stage ?? "", to.stage ?? ""];
  for (const key of before === after ? [] : OF_A_STAGE) {
    Object.assign(next, { [`${key}@${before}`]: choices[key], [key]: choices[`${key}@${after}`] });
    next[`${key}@${after}`] = null;
  }
  for (const key of Object.keys(next)) {
    if (String(from.rank) !== String(to.rank) && OF_A_RANK.includes(key.split("@")[0])) next[key] = null;
  }
  return { ...next, stage: after };
}

/** @returns {Choices} */
function merged(choices, chosen) {
  const entries = Object.entries({ ...choices, ...chosen }).filter(([, value]) => value != null && value !== false);
  return Object.fromEntries(entries.map(([key, value]) => [key, String(value)]));
}
