// One window on a canvas, with its search, its choice of span and that span's details.

import { fill, h, hideTip, showTip } from "../lib/dom.js";
import { count, counted, duration } from "../lib/format.js";
import { descending } from "../lib/rows.js";
import { Viewport } from "../lib/viewport.js";
import { facts, keys, layerLink, link, note } from "../lib/widgets.js";
import { Lanes } from "./lanes.js";
import { GUTTER, Painter, RULER, shortened } from "./painter.js";
import { surface } from "./surface.js";

const help = () => [
  note(
    "Click a span to see its details and what it launched. Click a track's name to fold it. Steps, phases and layers are as the host saw them.",
  ),
  keys(
    [["W", "S"], "or the wheel: zoom"],
    [["A", "D"], "or drag: pan"],
    [["F"], "fit the chosen span"],
    [["R"], "reset"],
    [["←", "↑", "↓", "→"], "choose"],
    [["Enter"], "next match"],
  ),
];

export function timelineChart(page, window) {
  window.lanes ??= new Lanes(window);
  const { lanes } = window;
  const toggled = new Set(page.choices.folded?.split("_").map(Number));
  for (const [index, track] of lanes.tracks.entries())
    track.folded = Boolean(window.tracks[index].folded) !== toggled.has(index);
  const painter = new Painter(lanes, page.phases);
  const state = { lit: null, chosen: null, joins: [], matches: [] };
  const drawing = surface(page, "Timeline", (context, width, height) => {
    painter.draw(context, width, height, view, { ...state, scroll: scroller.scrollTop });
    spacer.style.height = `${Math.max(0, painter.height - height)}px`;
    Object.assign(drawing.canvas.dataset, { from: view.from, to: view.to });
  });
  const view = new Viewport(page, drawing.canvas, drawing.redraw, {
    first: 0,
    last: Math.max(lanes.last, 100),
    narrowest: 100,
    gutter: GUTTER,
    key: "zoom",
  });
  const spacer = h("");
  const scroller = h(".timeline", { onscroll, tabindex: -1 }, drawing.canvas, spacer);
  const details = h(".selection", { "aria-live": "polite" });
  const nameOf = (span) => window.names[window.name[span]];
  const lengthOf = (span) => duration(window.length[span] / 1000);

  function onscroll() {
    page.remember({ top: Math.round(scroller.scrollTop) || null });
    drawing.redraw();
  }

  function spanAt({ offsetX, offsetY }) {
    const lane = offsetX < GUTTER || offsetY < RULER ? -1 : painter.laneAt(offsetY + scroller.scrollTop);
    return lane < 0 ? undefined : lanes.spanAt(lane, view.valueAt(offsetX), (3 * view.span) / view.pixels);
  }

  function choose(span) {
    page.remember({ span });
    show(span);
  }

  function show(span) {
    // The link that was followed is about to go, and the keys must go on working.
    if (details.contains(document.activeElement)) drawing.canvas.focus({ preventScroll: true });
    Object.assign(state, { chosen: span, joins: span == null ? [] : lanes.launches(span) });
    fill(details, span == null ? help() : describe(span));
    drawing.redraw();
  }

  /** Chooses a span and brings it into view. With `margin`, it and that many lengths on each side fill the width. */
  function reveal(span, margin) {
    if (span == null) return;
    const [start, end] = [lanes.start[span], lanes.end[span]];
    if (margin != null) view.show(start - (end - start) * margin, end + (end - start) * margin);
    else if (end < view.from || start > view.to) view.show(start - view.span / 2, start + view.span / 2);
    if (painter.tops[lanes.lane[span]] == null) fold(lanes.tracks[window.track[span]]);
    const top = painter.tops[lanes.lane[span]];
    if (top < scroller.scrollTop + RULER || top > scroller.scrollTop + scroller.clientHeight - RULER)
      scroller.scrollTop = top - scroller.clientHeight / 2;
    choose(span);
  }

  function fold(track) {
    track.folded = !track.folded;
    const index = lanes.tracks.indexOf(track);
    if (!toggled.delete(index)) toggled.add(index);
    page.remember({ folded: [...toggled].join("_") || null });
    arrange();
  }

  function arrange() {
    painter.arrange();
    spacer.style.height = `${Math.max(0, painter.height - scroller.clientHeight)}px`;
    drawing.redraw();
  }

  function describe(span) {
    const [model, layer] = window.layers[window.layer[span]] ?? [];
    const named = (other) => link(`${shortened(nameOf(other), 32)} (${lengthOf(other)})`, () => reveal(other));
    const [call, work] = descending(state.joins, ([, work]) => window.length[work])[0] ?? [];
    const extra = Object.entries(window.details[window.detail[span]]);
    return [
      h("h3", nameOf(span)),
      h(
        ".columns",
        facts(
          ["Duration", lengthOf(span)],
          ["Starts at", `${count(lanes.start[span] / 1000)} µs`],
          ["Kind", window.kinds[window.kind[span]]],
          ["Step", window.steps[window.step[span]]],
        ),
        facts(
          ["Phase", page.phases[window.phase[span]]],
          model != null && ["Layer", layerLink(page, model, layer)],
          work === span && [
            "Launched by",
            [named(call), `, ${duration((lanes.start[span] - lanes.start[call]) / 1000)} earlier`],
          ],
          work != null &&
            work !== span && [
              "Launched",
              [named(work), state.joins.length > 1 && ` and ${count(state.joins.length - 1)} more`],
            ],
          window.critical[span] === 1 && ["Critical path", "on it"],
        ),
        extra.length > 0 && facts(...extra),
      ),
    ];
  }

  function moveAlong(direction) {
    const list = lanes.all[lanes.lane[state.chosen ?? 0]];
    reveal(list[state.chosen == null ? 0 : list.indexOf(state.chosen) + direction]);
  }

  function moveAcross(direction) {
    if (state.chosen == null) return moveAlong(0);
    const [start, end] = [lanes.start[state.chosen], lanes.end[state.chosen]];
    for (let lane = lanes.lane[state.chosen] + direction; lane >= 0 && lane < lanes.count; lane += direction) {
      const span = lanes.spanAt(lane, (start + end) / 2, (end - start) / 2);
      if (span != null) return reveal(span);
    }
  }

  view.listen({
    hover(event) {
      const span = spanAt(event);
      drawing.canvas.style.cursor = span != null || event.offsetX < GUTTER ? "pointer" : "grab";
      if (span == null) hideTip();
      else showTip(event, h("b", lengthOf(span)), " ", nameOf(span).slice(0, 240));
    },
    click(event) {
      const track = event.offsetX < GUTTER && painter.trackAt(event.offsetY + scroller.scrollTop);
      if (track) fold(track);
      else choose(spanAt(event));
    },
    dragVertically: (pixels) => scroller.scrollBy(0, pixels),
    keys: {
      f: () => reveal(state.chosen, 0.1),
      Escape: () => choose(null),
      ArrowLeft: () => moveAlong(-1),
      ArrowRight: () => moveAlong(1),
      ArrowUp: () => moveAcross(-1),
      ArrowDown: () => moveAcross(1),
    },
  });
  drawing.canvas.addEventListener("dblclick", (event) => reveal(spanAt(event), 0.1));
  show(null);

  function nextMatch(direction) {
    const { matches, chosen } = state;
    const place = matches.indexOf(chosen);
    reveal(matches.at(place < 0 ? Math.min(0, direction) : (place + direction) % matches.length), 4);
  }

  return {
    scroller,
    details,
    nextMatch,
    /** Picks out the spans whose name passes any test, of those on the critical path if that is wanted. Returns their number in words. */
    light(isMatch, onlyCritical) {
      const matches = window.names.map(isMatch || (() => true));
      const test = (span) => matches[window.name[span]] && (!onlyCritical || window.critical[span] === 1);
      state.lit = isMatch || onlyCritical ? lanes.byLane(test) : null;
      state.matches = [...Int32Array.from((state.lit ?? []).flatMap((list) => [...list])).sort()];
      drawing.redraw();
      return state.lit ? counted(state.matches.length, "span") : "";
    },
    /** Takes up the place in the address. With none, it shows a step that is asked for, or the longest match. */
    restore(step, opensOnMatch) {
      const { span, top } = page.choices;
      const ofStep = lanes.all[0].find((each) => window.kind[each] < 0 && window.steps[window.step[each]] === step);
      arrange();
      scroller.scrollTop = Number(top ?? 0);
      if (span in lanes.start) show(Number(span));
      if (view.isRestored) return;
      if (ofStep != null) view.show(lanes.start[ofStep], lanes.end[ofStep]);
      else if (opensOnMatch) reveal(descending(state.matches, (each) => window.length[each])[0], 1);
    },
  };
}
