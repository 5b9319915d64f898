// The headline figures, each with its last five minutes.

import { byId, html, styled, svg } from "./dom.js";
import { brief, load, NONE, percent, whole } from "./format.js";

const RATE_SECONDS = 5;

// A line over time, rising from `floor`, which is the best or lowest value possible.
function trend(times, values, floor = 0) {
  const chart = svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true });
  const span = times.at(-1) - times[0];
  if (!span) return chart;
  const range = Math.max(floor, ...values) - floor || 1;
  const points = values.map((value, i) => `${(times[i] - times[0]) / span},${1 - Math.max(0, value - floor) / range}`);
  chart.append(
    svg("polygon", { class: "area", points: `0,1 ${points.join(" ")} 1,1` }),
    svg("polyline", { class: "trend", points: points.join(" ") }),
  );
  return chart;
}

function tile(id, title, figure, note, below) {
  const strong = styled(html("strong", "", figure), { "--length": figure.length });
  return Object.assign(html("section", "tile", html("h2", "", title), strong, html("p", "", note), below), { id });
}

function reasons(rejects) {
  const counts = Object.entries(rejects).sort((a, b) => b[1] - a[1]);
  return html("dl", "", ...counts.map(([why, n]) => html("div", "", html("dt", "", why), html("dd", "", whole(n)))));
}

export function drawTiles({ history, model, events, rejects, now, frozen }) {
  const times = history.map((moment) => moment.time);
  const levels = (name, floor) => trend(times, history.map((moment) => moment[name]), floor);
  const rate = (name, from, to) => Math.max(0, (to[name] - from[name]) / (to.time - from.time) || 0);
  const rates = (name) => trend(times.slice(1), history.slice(1).map((moment, i) => rate(name, history[i], moment)));
  const recent = history.find((moment) => moment.time >= now - RATE_SECONDS);
  const speed = recent ? rate("events", recent, { events, time: now }) : 0;
  const rejected = Object.values(rejects).reduce((sum, count) => sum + count, 0);
  const seen = (frozen ? events : model?.events) ? model : null;
  const busiest = seen ? `busiest: ${seen.names[seen.loads.indexOf(Math.max(...seen.loads))]}` : "1.00 is on target";
  const strays = `${seen ? percent(seen.outliers / seen.events) : NONE} of the events learnt`;
  const tiles = [
    tile("rate", "Events a second", whole(speed), `${whole(events)} labelled`, rates("events")),
    tile("imbalance", "Highest load", load(seen?.imbalance), busiest, levels("imbalance", 1)),
    tile("distortion", "Distortion", brief(seen?.distortion), "mean squared distance", levels("distortion")),
    tile("rejects", "Rejected", whole(rejected), "by this process", reasons(rejects)),
  ];
  const learning = [
    tile("movement", "Centre movement", brief(seen?.center_movement), "falls as it settles", levels("center_movement")),
    tile("outliers", "Outliers", whole(seen?.outliers), strays, rates("outliers")),
  ];
  byId("tiles").replaceChildren(...tiles.toSpliced(3, 0, ...(frozen ? [] : learning)));
}
