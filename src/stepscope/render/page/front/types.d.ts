// What the page's modules share. The sheets' types come from Python: see `make lint`.

type Choices = Record<string, string>;
type Chosen = Record<string, string | number | boolean | null | undefined>;
type Child = Node | string | false | null | undefined | Child[];

/** Where a page's data and modules come from: its own file, or a server. */
interface Source {
  holds(part: string): boolean;
  bytes(part: string): Promise<ArrayBuffer>;
  module(path: string): Promise<{ default: Omit<View<unknown>, "id"> }>;
}

/** Where a page keeps its choices. */
interface Address {
  /** Whose history it is in. */
  owner: Window;
  read(): URLSearchParams;
  /** The owner's fragment that stands for these. */
  fragment(choices: URLSearchParams): string;
}

/** The default export of each file in `views/` and `results/`. Its sheet is the part that has its file's name. */
interface View<Sheet> {
  id?: string;
  title: string;
  /** Its place in the menu. */
  order: number;
  /** Each rank has its own sheet. */
  ofRank?: boolean;
  isOffered?(report: Summary): boolean;
  render(page: Page, sheet: Sheet): Child | Promise<Child>;
}

interface Page {
  /** Null for the result of a comparison. */
  report: Summary;
  label: string;
  phases: string[];
  views: View<unknown>[];
  rank: number;
  stage: string | null;
  choices: Choices;
  /** The finding whose evidence is on show. */
  finding: FindingCard | null;
  /** That finding, if its evidence is of this kind. */
  evidence(kind: string): FindingCard | null;
  // biome-ignore lint/suspicious/noExplicitAny: each part has a shape of its own
  part(name: string): Promise<any[]>;
  /** Opens a place, as a new entry of the history. The stage and the rank carry over. */
  go(place: Chosen): void;
  /** Notes choices in the address, and leaves it to the caller to show them. */
  remember(chosen: Chosen): void;
  /** Notes choices, and draws the view again. */
  change(chosen: Chosen): void;
  /** Aborted when the view is left. */
  signal: AbortSignal;
  /** Settles once the view is in the document. */
  shown: Promise<void>;
}

type Field<Row> = keyof Row | ((row: Row) => unknown);

interface Column<Row> {
  label: string;
  // biome-ignore lint/suspicious/noExplicitAny: a number or a text, as `isText` says
  value(row: Row): any;
  format(value: unknown): string;
  isText?: boolean;
  /** It takes the room that the others leave. */
  isWide?: boolean;
  /** Long text goes on in a new line, and is not cut. */
  wraps?: boolean;
  /** The colour in which each value is drawn against the largest. */
  bar?: string | ((row: Row) => string);
  help?: string;
  cell?(row: Row): Child;
}

interface StepsSheet {
  total: number;
  stride: number;
  median_us: number;
  kinds: string[];
  step: Float64Array;
  kind: Uint8Array;
  traced: Uint8Array;
  duration: Float32Array;
  /** A value for each phase, step after step. */
  phases: Float32Array;
  gc?: Float32Array;
  checkpoint?: Float32Array;
  compile?: Float32Array;
  queued?: Float32Array;
}
