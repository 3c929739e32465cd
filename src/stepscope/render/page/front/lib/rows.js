// Small sums over a table's rows.

import { known } from "./format.js";

export const picker = (key) => (typeof key === "function" ? key : (row) => row[key]);

export function total(rows, key) {
  return rows.map(picker(key)).reduce((sum, value) => (known(value) ? sum + value : sum), 0);
}

export function largest(rows, key) {
  return rows
    .map(picker(key))
    .filter(known)
    .reduce((most, value) => Math.max(most, value), 0);
}

export function grouped(rows, key) {
  const groups = new Map();
  for (const row of rows) {
    const name = picker(key)(row);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(row);
  }
  return groups;
}

export function descending(rows, key) {
  const value = picker(key);
  return [...rows].sort((a, b) => (value(b) ?? -Infinity) - (value(a) ?? -Infinity) || 0);
}

/** The first index from `low` up to `high` at which `reached` holds, which it then does for all the rest. */
export function firstWhere(low, high, reached) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (reached(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}
