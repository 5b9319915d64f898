// Draws live.json once a second, and says so whenever what is shown is no longer current.

import { byId, say } from "./dom.js";
import { duration } from "./format.js";
import { drawMap } from "./map.js";
import { drawRoster } from "./roster.js";
import { drawTiles } from "./tiles.js";

const PAUSE = 1000; // milliseconds between requests
const PATIENCE = 3000; // a frozen process takes a request and never answers

let shown = null;
let answered = null;

function state(text, tone, notice) {
  say("state", text, `pill ${tone}`);
  say("notice", notice, tone);
  document.body.classList.toggle("old", Boolean(notice));
}

function convergence({ model, frozen }) {
  if (frozen) return ["not learning", "pill"];
  return model?.converged ? ["converged", "pill good"] : [model && "settling", "pill warn"];
}

// Every part is drawn afresh, so nothing is left of an earlier run on the same port.
function draw(live) {
  const { name, model, now, checkpointed } = live;
  document.title = name ? `${name} · stream-wkm` : "stream-wkm";
  say("name", name);
  const checkpoint = checkpointed && !live.frozen ? ` · checkpoint ${duration(now - checkpointed)} ago` : "";
  say("times", `up ${duration(now - live.started)}${checkpoint}`);
  if (live.ready) state("running", "good", "");
  else state("not ready", "warn", model && "No events are being taken. These figures are from before that.");
  say("convergence", ...convergence(live));
  say("unreachable", model?.unreachable && !live.frozen && "a target cannot be met", "pill bad");
  drawTiles(live);
  drawRoster(live);
  drawMap(live);
}

function markStale() {
  const age = shown && `No answer for ${duration((Date.now() - answered) / 1000)}. These figures are out of date.`;
  state(shown ? "stale" : "no answer", "bad", age);
  for (const id of ["convergence", "unreachable", "times"]) say(id, "");
}

async function poll() {
  try {
    // From the origin, since fetch refuses an address that holds a password.
    const address = new URL("live.json", location.origin + location.pathname);
    const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE), cache: "no-store" });
    if (!response.ok) throw new Error(`live.json answered ${response.status}`);
    [shown, answered] = [await response.json(), Date.now()];
    draw(shown);
  } catch (error) {
    console.error(error);
    markStale();
  }
  setTimeout(poll, PAUSE);
}

new ResizeObserver(() => shown && drawMap(shown)).observe(byId("map"));
poll();
