// Lists that are on more than one page.

import { keyJob, move, post, setLimits } from './actions.js';
import { highest, sparkline } from './chart.js';
import { h } from './dom.js';
import * as format from './format.js';
import { isAdmin, tenantPath } from './session.js';
import { badge, bar, button, code, keyName, poolLink, table, tenantLink, usage } from './widgets.js';

/** @param {TenantRow} tenant */
export function standing({ state, is_full, throttled, refusals_per_second }) {
  return [
    state !== 'active' && badge('bad', state),
    is_full && badge('bad', 'full'),
    throttled >= 0.1 && badge('warn', 'throttled'),
    refusals_per_second >= 1 && badge('warn', 'refused'),
  ];
}

/** @param {TenantRow[]} tenants @param {Maybe<string>} by @param {Child} whenEmpty @param {boolean} [hasColors] */
export function tenantTable(tenants, by, whenEmpty, hasColors) {
  const top = highest(tenants.map((tenant) => highest(tenant.trend)));
  const look = (/** @type {string} */ order) => ((by ?? 'server_time') === order ? 'number.chosen' : 'number.wide');
  const color = (/** @type {TenantRow} */ tenant) => (hasColors ? tenants.indexOf(tenant) : 0);
  return table(tenants, [
    ['Tenant', 'grow', (it) => h('div.cluster', {}, tenantLink(it.id), standing(it))],
    ['Pool', 'wide', (it) => poolLink(it.pool)],
    ['Last 2 min', '', (it) => sparkline(it.trend, color(it), top)],
    ['Server time', look('server_time'), (it) => format.percent(it.server_time)],
    ['Requests/s', look('requests'), (it) => format.rate(it.requests_per_second)],
    ['p99', look('latency'), (it) => format.micros(it.p99_us)],
    ['Throttled', look('throttling'), (it) => (it.throttled ? `${format.micros(it.throttled * 1e6)}/s` : '–')],
    ['Memory', look('memory'), (it) => usage(it.memory_bytes, it.max_memory_bytes, format.bytes)],
  ], whenEmpty);
}

/** @param {HotKey[]} keys @param {boolean} withTenant */
export function hotKeys(keys, withTenant) {
  return table(keys, [
    ['Key', 'grow', keyName],
    withTenant && ['Tenant', '', (it) => tenantLink(it.tenant)],
    ['Requests/s', 'number', (it) => format.rate(it.requests_per_second)],
    ['Bytes/s', 'number.wide', (it) => format.bytes(it.bytes_per_second)],
  ], 'No key stands out in the traffic.');
}

/** @param {BigKey} key */
function repairs(key) {
  if (key.key_hex === null) return null;
  const canSplit = ['hash', 'set', 'zset'].includes(key.type ?? '');
  return h('div.cluster.end', {},
    canSplit && button('Split', () => keyJob('split', key), 'small'),
    button('Purge', () => keyJob('purge', key), 'small'));
}

/** @param {BigKey[]} keys @param {boolean} withTenant @param {boolean} [withButtons] */
export function bigKeys(keys, withTenant, withButtons = isAdmin()) {
  const shape = (/** @type {BigKey} */ it) =>
    (it.elements === null || it.type === 'string' ? it.type : `${it.type} of ${format.count(it.elements)}`);
  return table(keys, [
    ['Key', 'grow', keyName],
    withTenant && ['Tenant', '', (it) => tenantLink(it.tenant)],
    ['Type', 'wide', shape],
    ['Size', 'number', (it) => [format.bytes(it.bytes), h('small.block', {}, format.ago(it.seen_ms))]],
    withButtons && [h('span.unseen', {}, 'Jobs'), 'number', repairs],
  ], 'No big key has been seen in the traffic or by a scan.');
}

/** @param {Fix} fix @param {string} tenant @param {string} pool @param {string} [look] */
export function fixButton({ action, title }, tenant, pool, look) {
  if (!action || !isAdmin()) return null;
  return button(title, () => {
    if ('key' in action) return keyJob(action.kind, action.key);
    if (action.kind === 'move') return move(tenant, pool);
    return setLimits(tenant, action.kind === 'limit' ? action.max_ops : undefined);
  }, look);
}

/** @param {Alert[]} alerts @param {Child} whenEmpty */
export function alertTable(alerts, whenEmpty) {
  const tone = (/** @type {Alert} */ it) => (it.resolved_ms ? '' : it.kind === 'pool-down' ? 'bad' : 'warn');
  const href = (/** @type {Alert} */ it) => (it.tenant && it.kind !== 'kafka-parked' ? `#/${tenantPath(it.tenant)}` : it.tenant ? '#/kafka' : '#/pools');
  return table(alerts, [
    ['Alert', '', (it) => badge(tone(it), it.kind)],
    ['What', 'grow', (it) => h('a.plain', { href: href(it) }, format.inert(it.summary))],
    ['Began', 'number.wide', (it) => format.ago(it.since_ms)],
    alerts.some((it) => it.resolved_ms) && ['Lasted', 'number.wide', (it) => format.span((Number(it.resolved_ms) - it.since_ms) / 1000)],
  ], whenEmpty);
}

/** @type {Record<string, import('./widgets.js').Tone>} */
const JOB_TONES = { running: 'info', done: 'good', failed: 'bad', paused: 'warn', waiting: 'warn' };

/** @param {Job[]} jobs @param {Child} whenEmpty */
export function jobTable(jobs, whenEmpty) {
  const what = (/** @type {Job} */ job) => [
    h('b.capital', {}, job.kind), ' of ', job.key_hex !== null && [code(format.fromHex(job.key_hex)), ' in '], tenantLink(job.tenant),
    h('small.block', {}, `Started ${format.ago(Date.parse(job.started))}`),
    job.error && h('small.block.problem', {}, format.inert(job.error)),
  ];
  const progress = (/** @type {Job} */ job) => [
    format.count(job.done), h('small', {}, job.total === null ? '' : ` of ${format.count(job.total)}`, ` ${job.unit}`),
    bar(job.state === 'done' ? 1 : job.total ? job.done / job.total : 0, JOB_TONES[job.state] ?? ''),
  ];
  const orders = (/** @type {Job} */ job) => job.orders.map((order) =>
    button(order, () => post(`jobs/${encodeURIComponent(job.id)}/${order}`, `The job has been told to ${order}.`), 'small.capital'));
  const state = (/** @type {Job} */ job) => [
    badge(JOB_TONES[job.state] ?? '', job.state), job.state === 'running' && h('small.block', {}, job.phase),
  ];
  return table(jobs, [
    ['Job', 'grow', what],
    ['State', '', state],
    ['Progress', 'number.wide', progress],
    isAdmin() && jobs.some((job) => job.orders.length) && [h('span.unseen', {}, 'Orders'), 'number', (job) => h('div.cluster.end', {}, orders(job))],
  ], whenEmpty);
}

/** @param {TenantLag[]} lags */
export function lagTable(lags) {
  return table(lags, [
    ['Tenant', 'grow', (it) => it.tenant ?? h('small', {}, 'no valid tenant')],
    ['Group', 'wide', (it) => code(it.group)],
    ['Topic', 'wide', (it) => code(it.topic)],
    ['State', '', (it) => badge(it.parked ? 'warn' : 'good', it.parked ? `parked: ${it.state}` : it.state)],
    ['Backlog', 'number', (it) => format.count(it.backlog)],
    ['Oldest', 'number.wide', (it) => format.span(it.age_seconds)],
    ['Retention left', 'number.wide', (it) => format.span(it.retention_left_seconds)],
  ], 'No tenant has a backlog.');
}
