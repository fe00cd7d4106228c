// Line charts and sparklines. Their SVG stretches to fit, and their labels are HTML.

import { byId, h, update } from './dom.js';
import * as format from './format.js';

/** @typedef {{ name: string, values: Maybe<number>[], color: number }} Line */

const SHORTEST_SPAN_MS = 60_000;

/** The least round figure that is not lower. @param {number} value @param {number} base */
function ceiling(value, base) {
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  const decade = unit * 10 ** Math.floor(Math.log10(value / unit));
  return decade * ([1, 2, 3, 4, 6, 8].find((step) => decade * step >= value) ?? 10);
}

/**
 * A line and the area under it, broken where a value is not known.
 * @param {number[]} xs From 0 to 100.
 * @param {Maybe<number>[]} values
 * @param {number} top
 * @param {number} color
 */
function paths(xs, values, top, color) {
  /** @type {[string, string][][]} */
  const runs = [[]];
  values.forEach((value, at) => {
    if (value === null) runs.push([]);
    else runs[runs.length - 1].push([xs[at].toFixed(2), (100 - (100 * value) / top).toFixed(2)]);
  });
  const drawn = runs.filter((run) => run.length);
  const lines = drawn.map((run) => `M${run.join('L')}h0`);
  const areas = drawn.map((run, at) => `${lines[at]}V100H${run[0][0]}Z`);
  return [h(`path.area.c${color}`, { d: areas.join('') }), h(`path.line.c${color}`, { d: lines.join('') })];
}

/** @param {string} name @param {Child} children @param {string} [label] */
function canvas(name, children, label) {
  const meaning = label ? { role: 'img', 'aria-label': label } : { 'aria-hidden': 'true' };
  return h(name, { viewBox: '0 0 100 100', preserveAspectRatio: 'none', ...meaning }, children);
}

/** @param {Maybe<number>[]} values @param {number} color @param {number} [top] */
export function sparkline(values, color, top = highest(values)) {
  const xs = values.map((_, at) => (100 * at) / Math.max(1, values.length - 1));
  return canvas('svg.sparkline', paths(xs, values, top || 1, color));
}

/** @param {Maybe<number>[]} values */
export const highest = (values) => Math.max(0, ...values.map(Number));

/** @param {Line} line @param {string} value */
function entry(line, value) {
  return h('li', {}, h(`i.swatch.c${line.color}`), h('span', {}, line.name), h('b', {}, value));
}

/**
 * @param {Series} series For the times.
 * @param {Line[]} lines
 * @param {import('./format.js').Format} show
 */
export function chart({ at_ms: times, span_ms: whole }, lines, show) {
  const end = times.at(-1) ?? Date.now();
  // A young gateway has little history, which then fills the chart.
  const span = Math.max(end - (times[0] ?? end), whole > 300_000 ? whole / 4 : SHORTEST_SPAN_MS);
  const xs = times.map((ms) => 100 - (100 * (end - ms)) / span);
  // A trifle must not fill the chart.
  const least = show === format.percent ? 0.01 : show === format.micros ? 100 : 1;
  const top = ceiling(highest([least, ...lines.map((line) => highest(line.values))]), show === format.bytes ? 1024 : 1000);
  const latest = (/** @type {Line} */ line) => show(line.values.at(-1) ?? null);

  /** @param {PointerEvent} event */
  function point(event) {
    const box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
    const distances = xs.map((x) => Math.abs(box.left + (x * box.width) / 100 - event.clientX));
    const at = distances.indexOf(Math.min(...distances));
    const tooltip = byId('tooltip');
    tooltip.hidden = at < 0;
    if (at < 0) return;
    update(tooltip, [format.clock(times[at]), h('ul', {}, lines.map((line) => entry(line, show(line.values[at]))))]);
    const left = Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 8);
    tooltip.style.translate = `${left}px ${event.clientY + 14}px`;
  }

  const grid = [0, 50, 100].map((y) => h('line.grid', { x1: 0, x2: 100, y1: y, y2: y }));
  const drawn = lines.map((line) => paths(xs, line.values, top, line.color)).reverse();
  const label = lines.map((line) => `${line.name}: ${latest(line)}`).join(', ');
  return h('figure.chart', {},
    h('div.y-axis', {}, [top, top / 2, 0].map((value) => h('span', {}, show(value)))),
    h('div.plot', { onpointermove: point, onpointerleave: hideTooltip }, canvas('svg', [grid, drawn], label)),
    h('div.x-axis', {}, [1, 0.5, 0].map((back) => h('span', {}, format.clock(end - back * span, span < 600_000)))),
    h('ul.legend', {}, lines.map((line) => entry(line, latest(line)))));
}

export function hideTooltip() {
  byId('tooltip').hidden = true;
}
