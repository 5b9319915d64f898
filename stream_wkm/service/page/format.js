// Numbers and times as text. A figure that is not known is a dash.

export const NONE = "–";
const known = (format) => (value) => (Number.isFinite(value) ? format(value) : NONE);

export const whole = known((value) => Math.round(value).toLocaleString("en-GB"));
export const load = known((value) => value.toFixed(2));
export const percent = known((value) => `${(100 * value).toFixed(value && value < 0.01 ? 2 : 1)}%`);
export const brief = known((value) => {
  if (value >= 1e9 || (value && value < 1e-4)) return value.toExponential(2);
  return value >= 100 ? whole(value) : value.toPrecision(3);
});

export function duration(seconds) {
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * size) return `${Math.floor(seconds / size)} ${unit}`;
  }
  return `${Math.max(0, Math.floor(seconds))} s`;
}

export function span(start, end, timeZone) {
  const timeStyle = start % 60 || end % 60 ? "medium" : "short";
  const format = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle, timeZone });
  return `${format.formatRange(1000 * start, 1000 * end)} ${timeZone}`;
}
