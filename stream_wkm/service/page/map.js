// The picture of the centres and their territories.

import { byId, colour, heading, svg } from "./dom.js";
import { whole } from "./format.js";

const MAX_CAPTIONS = 60;
const LINE = 14; // pixels: the height of a line of text
const MAX_STRETCH = 60; // degrees of latitude, beyond which a map is narrowed no further

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "12px system-ui, sans-serif";
const widthOf = (text) => ruler.measureText(text).width;

// At most so many round values along an axis, each with its text.
function ticks({ low, high }, most, longitude) {
  const least = (high - low) / Math.max(2, most);
  const power = 10 ** Math.floor(Math.log10(least));
  const steps = longitude && least > 10 ? [15, 30, 60, 90, 180] : [1, 2, 5, 10].map((multiple) => multiple * power);
  const step = steps.find((size) => size >= least);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => {
    const value = (first + i) * step;
    const shown = longitude && Math.abs(value) > 180 ? value - 360 * Math.sign(value) : value;
    return { value, text: String(Number(shown.toPrecision(12))) };
  });
}

// Where the frame goes on the screen. A map keeps its shape, and anything else fills the room.
function layout(across, up, globe, room) {
  const upTicks = ticks(up, room.height / (globe ? 80 : 50), false);
  const margin = LINE + 12 + Math.max(...upTicks.map((tick) => widthOf(tick.text)));
  let [width, height] = [room.width - margin - 2, room.height - 3 * LINE - 6];
  const spare = { width, height };
  if (globe) {
    const latitude = Math.min(MAX_STRETCH, Math.abs(up.low + up.high) / 2);
    const shape = ((across.high - across.low) * Math.cos((latitude * Math.PI) / 180)) / (up.high - up.low);
    [width, height] = [Math.min(width, height * shape), Math.min(height, width / shape)];
  }
  const [left, top] = [margin + (spare.width - width) / 2, (LINE + spare.height - height) / 2];
  const x = (value) => left + (width * (value - across.low)) / (across.high - across.low);
  const y = (value) => top + (height * (up.high - value)) / (up.high - up.low);
  const longest = Math.max(...ticks(across, 10, globe).map((tick) => widthOf(tick.text)));
  const fits = ({ value, text }) => x(value) + widthOf(text) / 2 <= room.width;
  const acrossTicks = ticks(across, width / (longest + 30), globe).filter(fits);
  return { left, top, width, height, margin, x, y, acrossTicks, upTicks };
}

function axes({ left, top, width, height, margin, x, y, acrossTicks, upTicks }, across, up) {
  const bottom = top + height;
  return [
    ...acrossTicks.flatMap(({ value, text }) => [
      svg("line", { x1: x(value), x2: x(value), y1: top, y2: bottom }),
      svg("text", { class: "across", x: x(value), y: bottom + LINE + 2 }, text),
    ]),
    ...upTicks.flatMap(({ value, text }) => [
      svg("line", { x1: left, x2: left + width, y1: y(value), y2: y(value) }),
      svg("text", { class: "up", x: left - 6, y: y(value) + 4 }, text),
    ]),
    svg("text", { id: "across", x: left + width / 2, y: bottom + 2 * LINE + 6 }, across.feature),
    svg("text", { id: "up", transform: `translate(${left - margin + 11} ${top + height / 2}) rotate(-90)` }, up.feature),
  ];
}

// Puts each text beside its centre, clear of the others and of the edges, and leaves out any that has no room.
function captions(centers, textOf, { left, top, width, height }) {
  const taken = centers.map(({ x, y, r }) => ({ x, y, w: r, h: r }));
  const apart = (a, b) => Math.abs(a.x - b.x) >= a.w + b.w || Math.abs(a.y - b.y) >= a.h + b.h;
  return centers.flatMap((center) => {
    const [w, h] = [widthOf(textOf(center)) / 2 + 2, LINE / 2];
    const { x, y, r } = center;
    const inside = Math.max(left + w, Math.min(left + width - w, x));
    const box = [[inside, y - r - h - 1], [inside, y + r + h + 1], [x + r + w + 1, y], [x - r - w - 1, y]]
      .map(([x, y]) => ({ x, y, w, h }))
      .filter(({ x, y }) => x >= left + w && x <= left + width - w && y >= top + h && y <= top + height - h)
      .find((candidate) => taken.every((other) => apart(candidate, other)));
    if (!box) return [];
    taken.push(box);
    return svg("text", { class: "caption", x: box.x, y: box.y + 4 }, textOf(center));
  });
}

// Whole names if all of them fit, and otherwise the numbers that the table shows beside them.
function named(centers, frame) {
  if (centers.length > MAX_CAPTIONS) return [];
  const names = captions(centers, (center) => center.name, frame);
  return names.length === centers.length ? names : captions(centers, (center) => String(center.number), frame);
}

export function drawMap({ model, chart }) {
  const map = byId("map");
  const room = map.getBoundingClientRect();
  if (!model || !chart) {
    heading("map-title", "Centres", "");
    return map.replaceChildren(svg("text", { x: "50%", y: "50%" }, "waiting for more events"));
  }
  const { dimensions, globe, units } = chart;
  const [across, up = { feature: "cluster", low: -1, high: Math.max(...model.numbers) + 1 }] = chart.axes;
  const frame = layout(across, up, globe, room);
  const rows = new Map(model.numbers.map((number, row) => [number, row]));
  const centers = chart.clusters
    .filter(({ number, center }) => rows.has(number) && !center.includes(null))
    .map(({ number, center: [u, v = number], territory }) => {
      const row = rows.get(number);
      const r = Math.max(3.5, Math.min(9, 18 * Math.sqrt(model.shares[row])));
      return { number, territory, name: model.names[row], paused: model.paused[row], x: frame.x(u), y: frame.y(v), r };
    });
  const mark = (tag, { number, name }, attributes) =>
    svg(tag, { color: colour(number), ...attributes }, svg("title", {}, name));
  const scale = `scale(${frame.width / units} ${-frame.height / units})`;
  const areas = centers.filter((c) => c.territory).map((c) => mark("path", c, { d: c.territory }));
  const note = dimensions > 2 ? `along the 2 of ${whole(dimensions)} features that spread them most` : "";
  heading("map-title", areas.length ? "Territories" : "Centres", note);
  map.replaceChildren(
    ...axes(frame, across, up),
    svg("g", { transform: `translate(${frame.left} ${frame.top + frame.height}) ${scale}` }, ...areas),
    ...centers.map((c) => mark("circle", c, { cx: c.x, cy: c.y, r: c.r, class: c.paused ? "paused" : "" })),
    ...named(centers, frame),
  );
}
