// The table of clusters: who is on the roster, and each one's load overall and in the windows.

import { byId, colour, heading, html, say, styled } from "./dom.js";
import { brief, load, percent, span, whole } from "./format.js";

const MAX_ROWS = 200;
const HIGH = 1.1;
const TOO_HIGH = 1.5;

function describe({ start, end, time_zone: zone, open_events: events, closed, last_imbalance: highest }) {
  if (start === null) return "No window has opened yet.";
  const open = zone ? span(start, end, zone) : `events ${whole(start + 1)} to ${whole(end)}`;
  const last = closed ? ` The highest load in the last one was ${load(highest)}.` : "";
  return `Open window: ${open}, with ${whole(events)} so far.${last}`;
}

// Each column is a title, a class, and what it shows of row i. Only the essential ones fit a narrow screen.
function columns({ names, numbers, paused, loads, shares, targets, scaling_factors: factors, window }) {
  const widest = Math.max(1.25, ...loads);
  const coloured = (node, i) => styled(node, { "--colour": colour(numbers[i]) });
  const name = (i) => {
    const key = coloured(html("span", "key", names[i] === String(numbers[i]) ? "" : numbers[i]), i);
    const label = styled(html("span", "label", names[i]), { "--length": names[i].length });
    return html("div", "", key, label, paused[i] ? html("span", "pill", "paused") : "");
  };
  const bar = (i) => {
    const sizes = { "--load": loads[i] / widest, "--target": 1 / widest };
    return paused[i] ? "" : styled(coloured(html("div", "track"), i), sizes);
  };
  const judged = (values) => (i) => {
    const value = paused[i] && !values?.[i] ? null : values?.[i];
    return html("span", value > TOO_HIGH ? "bad" : value > HIGH ? "warn" : "", load(value));
  };
  const windows = [
    ["Open window", "open", (i) => load(window.open_events && !paused[i] ? window.open_loads[i] : null)],
    ["Last window", "last", judged(window?.last_loads)],
  ];
  return [
    ["Cluster", "name", name],
    ["", "bar extra", bar],
    ["Load", "load", judged(loads)],
    ...(window ? windows : []),
    ["Share", "extra", (i) => percent(shares[i])],
    ["Target", "extra", (i) => percent(targets[i])],
    ...(window ? [] : [["Factor", "extra", (i) => brief(factors[i])]]),
  ];
}

export function drawRoster({ model, frozen }) {
  const title = frozen ? "Loads of the events labelled now" : "Roster and loads";
  say("window", model?.window && describe(model.window));
  if (!model) {
    heading("roster-title", title, "");
    return byId("roster").replaceChildren();
  }
  const { names, loads, paused } = model;
  const all = [...names.keys()];
  const shown = all.length > MAX_ROWS ? all.toSorted((a, b) => loads[b] - loads[a]).slice(0, MAX_ROWS) : all;
  const resting = paused.filter(Boolean).length;
  const notes = [
    `${whole(all.length - resting)} active`,
    resting && `${whole(resting)} paused`,
    all.length > MAX_ROWS && `the ${MAX_ROWS} busiest shown`,
  ];
  heading("roster-title", title, notes.filter(Boolean).join(", "));
  const table = columns(model);
  const row = (i) => html("tr", "", ...table.map(([, className, cell]) => html("td", className, cell(i))));
  byId("roster").replaceChildren(
    html("thead", "", html("tr", "", ...table.map(([text, className]) => html("th", className, text)))),
    html("tbody", "", ...shown.map(row)),
  );
}
