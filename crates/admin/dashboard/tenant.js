// One tenant. It is all that the tenant's own token sees.

import { move, post, setLimits, suspend } from './actions.js';
import { chart } from './chart.js';
import { h } from './dom.js';
import * as format from './format.js';
import { alertTable, bigKeys, fixButton, hotKeys, jobTable, lagTable, standing } from './lists.js';
import { explain, get, isAdmin, session, tenantPath } from './session.js';
import { badge, button, card, columns, empty, keyName, note, rangeTabs, table, tiles, usage } from './widgets.js';

const LISTED = 10;
const BILL_FRESH_MS = 30_000;

/** A bill reads a month of records, so it is not asked for at every refresh. */
let bill = { id: '', caller: session.caller, at: 0, view: /** @type {Child} */ (null) };

/** @param {string} id */
function billOf(id) {
  if (bill.id !== id || bill.caller !== session.caller || Date.now() > bill.at + BILL_FRESH_MS) {
    const asked = { id, caller: session.caller, at: Date.now(), view: bill.id === id ? bill.view : empty('Adding it up…') };
    bill = asked;
    get('usage', { tenants: id }).then(billTable, (error) => empty(explain(error))).then((view) => {
      asked.view = view;
      session.refresh();
    });
  }
  return bill.view instanceof Node ? bill.view.cloneNode(true) : bill.view;
}

/** @param {Bill} report */
function billTable({ usage: lines, gaps }) {
  const rows = lines.flatMap((line) => [
    ['Requests', format.count(line.requests), line.requests_cost],
    ['Traffic', format.bytes(line.in_bytes + line.out_bytes), line.traffic_cost],
    ['Memory', `${line.gib_hours} GiB-hours`, line.memory_cost],
    [h('b', {}, lines.length > 1 ? `Total on tier ${line.tier ?? 'none'}` : 'Total'), '', h('b', {}, `${line.cost} ${line.currency ?? ''}`)],
  ]);
  return h('div', {},
    table(rows, [['Item', 'grow', (it) => it[0]], ['Used', 'number', (it) => it[1]], ['Cost', 'number', (it) => it[2]]], 'Nothing has been used this month.'),
    gaps.length > 0 && note('warn', 'Some usage could not be read, so this may be too low.'));
}

/** @param {TenantPage} page */
function quota({ limits, limits_met: met, ...now }) {
  /** @type {[string, string, Maybe<number>, Maybe<number>, import('./format.js').Format][]} */
  const rows = [
    [limits.evicts ? 'Memory (evicts when full)' : 'Memory', 'max_memory', now.memory_bytes, now.max_memory_bytes, format.bytes],
    ['Keys', 'max_keys', now.keys, limits.max_keys, format.count],
    ['Requests/s', 'max_ops', now.requests_per_second, limits.max_ops, format.rate],
    ['Bytes/s', 'max_bandwidth', now.bytes_per_second, limits.max_bandwidth_bytes, format.bytes],
    ['Clients', 'max_clients', now.clients, limits.max_clients, format.count],
  ];
  return table(rows, [
    ['Of', 'grow', ([label]) => label],
    ['In use', 'number', ([, , used, limit, show]) => [usage(used, limit, show), !limit && h('small', {}, ', no limit')]],
    ['Times reached', 'number', ([, name]) => format.count(met[name] ?? null)],
  ], null);
}

/** @param {TenantPage} page */
function advice({ id, pool, key, evidence, fixes }) {
  const fix = (/** @type {Fix} */ it, /** @type {number} */ at) =>
    h('li', {}, fixButton(it, id, pool, at ? '' : 'primary') ?? h('b', {}, it.title), h('span', {}, it.why));
  return h('section.verdict.warn', {},
    h('h2', {}, 'What to do'),
    key && h('p', {}, 'Its key ', keyName(key), ` ${evidence}.`),
    h('ul.fixes', {}, fixes.map(fix)));
}

/** @param {SlowRequest[]} requests */
function slowLog(requests) {
  return table(requests, [
    ['At', '', (it) => format.clock(it.at_ms)],
    ['Took', 'number', (it) => format.micros(it.duration_us)],
    ['Request', 'grow', (it) => h('code.key', {}, it.arguments.join(' '))],
    ['Client', 'wide', (it) => [it.client, it.client_name && h('small.block', {}, it.client_name)]],
  ], 'No request has been slow.');
}

/** @param {TenantPage} page */
function charts({ history }) {
  /** @param {import('./format.js').Format} show @param {[string, Column][]} lines */
  const of = (show, ...lines) => chart(history, lines.map(([name, column], color) => ({ name, values: history[column], color })), show);
  return [
    columns(
      card('Server time', of(format.percent, ['of one server', 'server_time'])),
      card('Latency', of(format.micros, ['p99', 'p99_us'], ['median', 'p50_us']))),
    columns(
      card('Requests a second', of(format.rate, ['requests', 'requests_per_second'], ['errors', 'errors_per_second'])),
      card('Memory', of(format.bytes, ['in use', 'memory_bytes']))),
  ];
}

/** @param {TenantPage} page */
function controls({ id, pool, state }) {
  return [
    button('Limits', () => setLimits(id)),
    button('Move', () => move(id, pool)),
    state === 'suspended' ? button('Resume', () => post(`${tenantPath(id)}/resume`, `${id} is active again.`)) : button('Suspend', () => suspend(id)),
  ];
}

/** @type {Page} */
export async function tenant(query, id) {
  /** @type {[TenantPage, { jobs: Job[] }]} */
  const [page, { jobs }] = await Promise.all([
    get(`${tenantPath(id)}/activity`, { range: query.get('range') }), get('jobs', { tenant: id }),
  ]);
  return {
    title: id,
    beside: [badge('', `pool ${page.pool}`), page.tier && badge('', `tier ${page.tier}`), standing(page)],
    tools: [isAdmin() && controls(page), rangeTabs(query)],
    body: [
      h('div.optional', {},
        page.notice && note('warn', page.notice),
        page.silent_gateways > 0 && note('warn', `${format.plural(page.silent_gateways, 'gateway')} did not answer, so keys and slow requests may be missing.`),
        page.fixes.length > 0 && !session.caller?.tenant && advice(page),
        page.alerts.length > 0 && card('Alerts', alertTable(page.alerts, null))),
      tiles([
        ['Requests/s', format.rate(page.requests_per_second), `${format.rate(page.errors_per_second)} errors/s`],
        ['Server time', format.percent(page.server_time), `weight ${page.limits.weight}`],
        ['Latency, p99', format.micros(page.p99_us), `median ${format.micros(page.p50_us)}`],
        ['Memory', format.bytes(page.memory_bytes), page.keys !== null && format.plural(page.keys, 'key')],
        ['Throttled', page.throttled ? `${format.micros(page.throttled * 1e6)}/s` : 'No', `${format.rate(page.refusals_per_second)} refusals/s`],
      ]),
      columns(card('Hot keys', hotKeys(page.hot_keys.slice(0, LISTED), false)), card('Big keys', bigKeys(page.big_keys.slice(0, LISTED), false))),
      charts(page),
      card('Slow log', slowLog(page.slowlog.slice(0, LISTED)), 'The latest, from all gateways'),
      columns(card('Quota', quota(page)), card('Bill', billOf(id), 'This month so far')),
      jobs.length > 0 && card('Jobs', jobTable(jobs.slice(0, LISTED), null)),
      page.kafka.length > 0 && card('Kafka', lagTable(page.kafka)),
    ],
  };
}
