// Where each span of a window lies. This knows nothing of drawing.

import { firstWhere } from "../lib/rows.js";

export class Lanes {
  /** Adds `start` and `end` to a window's columns, and splits each track into lanes of spans that do not overlap. */
  constructor(window) {
    const count = window.gap.length;
    this.window = window;
    this.start = new Float64Array(count);
    this.end = new Float64Array(count);
    this.lane = new Int32Array(count);
    this.last = 0;
    const ends = window.tracks.map(() => []);
    const sizes = window.tracks.map(() => []);
    for (let span = 0, time = 0; span < count; span++) {
      time += window.gap[span];
      this.start[span] = time;
      this.end[span] = time + window.length[span];
      this.last = Math.max(this.last, this.end[span]);
      const track = window.track[span];
      let depth = 0;
      while (depth < ends[track].length && ends[track][depth] > time) depth++;
      ends[track][depth] = this.end[span];
      sizes[track][depth] = (sizes[track][depth] ?? 0) + 1;
      this.lane[span] = depth;
    }
    this.count = 0;
    this.tracks = window.tracks.map((track, index) => {
      const firstLane = this.count;
      this.count += sizes[index].length;
      return { ...track, firstLane, lanes: sizes[index].length };
    });
    for (let span = 0; span < count; span++) this.lane[span] += this.tracks[window.track[span]].firstLane;
    this.all = this.byLane(() => true);
  }

  /** For each lane, those of its spans that pass a test, in order. */
  byLane(test) {
    const lists = Array.from({ length: this.count }, () => []);
    for (let span = 0; span < this.lane.length; span++) if (test(span)) lists[this.lane[span]].push(span);
    return lists.map((list) => Int32Array.from(list));
  }

  /** The place in a lane's list, from `low` on, of the first span that ends at or after a time. */
  placeFrom(list, time, low = 0) {
    const { end } = this;
    let reach = 1;
    while (low + reach < list.length && end[list[low + reach]] < time) reach *= 4;
    return firstWhere(low, Math.min(list.length, low + reach), (place) => end[list[place]] >= time);
  }

  /** The span of a lane at a time, or else the nearest within `slack`. */
  spanAt(lane, time, slack) {
    const list = this.all[lane];
    const place = this.placeFrom(list, time);
    const distance = (span) => Math.max(0, this.start[span] - time, time - this.end[span]);
    return [list[place], list[place - 1]]
      .filter((span) => distance(span) <= slack)
      .sort((a, b) => distance(a) - distance(b))[0];
  }

  /** Pairs of a runtime call and the device work that it launched: a span's own, or those of the calls inside it. */
  launches(span) {
    const { launch_offset: offset, track } = this.window;
    if (offset[span]) return [[span - offset[span], span]];
    const pairs = [];
    for (let work = 0; work < offset.length; work++) {
      const call = work - offset[work];
      if (
        call !== work &&
        track[call] === track[span] &&
        this.start[call] >= this.start[span] &&
        this.end[call] <= this.end[span]
      )
        pairs.push([call, work]);
    }
    return pairs;
  }
}
