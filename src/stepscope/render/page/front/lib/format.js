// Numbers as people read them. These agree with `text.py`, digit for digit.

const NOT_MEASURED = "–";

export const known = (value) => value != null && !Number.isNaN(value);
const measured =
  (format) =>
  (value, ...rest) =>
    known(value) ? format(value, ...rest) : NOT_MEASURED;

/** Python rounds an exact tie to the even digit, and `toFixed` does not. */
function fixed(value, digits) {
  const evenTie = value.toFixed(digits + 30).match(/^(.*[02468])\.?50{29}$/);
  return evenTie ? evenTie[1] : value.toFixed(digits);
}

function threeDigits(value) {
  const size = Math.abs(value);
  return fixed(value, size === 0 || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2);
}

function scaled(units, plain) {
  return measured((value) => {
    const unit = units.find(([, size]) => Math.abs(value) >= size * 0.9995);
    return unit ? `${threeDigits(value / unit[1])} ${unit[0]}` : plain(value);
  });
}

/** @type {[string, number][]} */
export const TIME_UNITS = [
  ["h", 3600e6],
  ["min", 60e6],
  ["s", 1e6],
  ["ms", 1e3],
];
/** @type {[string, number][]} */
export const SIZE_UNITS = [
  ["TB", 1e12],
  ["GB", 1e9],
  ["MB", 1e6],
  ["kB", 1e3],
];
/** @type {[string, number][]} */
export const FLOP_UNITS = [
  ["PFLOP", 1e15],
  ["TFLOP", 1e12],
  ["GFLOP", 1e9],
  ["MFLOP", 1e6],
  ["kFLOP", 1e3],
];
const GROUPED = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

export const duration = scaled(TIME_UNITS, (us) => `${threeDigits(us)} µs`);
export const size = scaled(SIZE_UNITS, (bytes) => `${fixed(bytes, 0)} B`);
export const flops = scaled(FLOP_UNITS, (value) => `${fixed(value, 0)} FLOP`);
export const percent = measured((fraction, digits = 0) => `${fixed(fraction * 100, digits)}%`);
export const count = measured((value) => GROUPED.format(value));
export const number = measured((value) => (value >= 1000 ? count(Math.round(value)) : threeDigits(value)));
export const howMany = measured((value) =>
  value >= 9.95
    ? count(Number(fixed(value, 0)))
    : String(Number(fixed(value, value ? 1 - Math.floor(Math.log10(value)) : 0))),
);
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const perSecond = (format) => measured((value) => `${format(value)}/s`);
export const signed = (format) =>
  measured((value, ...rest) => (value > 0 ? "+" : value < 0 ? "−" : "") + format(Math.abs(value), ...rest));
export const text = (value) => value ?? NOT_MEASURED;

/** Such as "9.80–12.1 ms". */
export function stretch([low, high]) {
  const [first, last] = [duration(low), duration(high)];
  return `${first.replace(` ${last.split(" ")[1]}`, "")}–${last}`;
}

/** Such as "3–7, 12". */
export function ranges(numbers) {
  const runs = [];
  for (const value of [...numbers].sort((a, b) => a - b)) {
    if (runs.at(-1)?.[1] === value - 1) runs.at(-1)[1] = value;
    else runs.push([value, value]);
  }
  return runs.map(([first, last]) => (first === last ? first : `${first}–${last}`)).join(", ");
}

/** The name that a row's layer goes by. */
export const layerName = (model, name) => (name == null ? "(no layer)" : name || model);

export const fileName = (path) => path.split(/[/\\]/).at(-1);

/** What a search box asks for. Spaces at its ends come from pasting. */
export const query = (typed) => (typed ?? "").trim().toLowerCase();
