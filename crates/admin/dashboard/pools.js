// Pools, their servers, and how evenly those are used.

import { highest } from './chart.js';
import { h } from './dom.js';
import * as format from './format.js';
import { get } from './session.js';
import { badge, bar, card, code, note, poolLink, table, tenantLink, usage } from './widgets.js';

const NOTABLE_SKEW = 2;

/** @param {PoolRow} pool @returns {[string, Skew][]} */
function skews({ memory_skew, load_skew }) {
  /** @type {[string, Maybe<Skew>][]} */
  const all = [['memory', memory_skew], ['load', load_skew]];
  return all.flatMap(([what, skew]) => (skew && skew.times_others >= NOTABLE_SKEW ? [[what, skew]] : []));
}

/** @param {PoolRow} pool */
function health(pool) {
  return [pool.problem ? badge('bad', 'down') : badge('good', 'up'), skews(pool).map(([what]) => badge('warn', `${what} skew`))];
}

/** @param {PoolRow[]} pools */
export function poolSummary(pools) {
  /** @param {PoolRow} pool @param {'memory_bytes' | 'max_memory_bytes'} field */
  function sum(pool, field) {
    const amounts = pool.nodes.filter((node) => node.is_primary).map((node) => node[field]);
    return amounts.length && !amounts.includes(null) ? amounts.reduce((a, b) => Number(a) + Number(b)) : null;
  }
  return table(pools, [
    ['Pool', 'grow', (it) => h('div.cluster', {}, poolLink(it.name), health(it))],
    ['Tenants', 'number.wide', (it) => format.count(it.tenants)],
    ['Server time', 'number', (it) => format.percent(it.server_time)],
    ['Memory', 'number', (it) => usage(sum(it, 'memory_bytes'), sum(it, 'max_memory_bytes'), format.bytes)],
  ], 'There are no pools.');
}

/** @param {PoolRow} pool */
function nodeTable({ nodes }) {
  /** @param {NodeLoad} node @param {'memory_bytes' | 'ops_per_second'} field */
  const againstOthers = (node, field) => nodes.length > 1 && bar(Number(node[field]) / (highest(nodes.map((it) => it[field])) || 1), 'info');
  const memory = (/** @type {NodeLoad} */ it) => [
    usage(it.memory_bytes, it.max_memory_bytes, format.bytes), !it.max_memory_bytes && againstOthers(it, 'memory_bytes'),
  ];
  return table(nodes, [
    ['Node', 'grow', (it) => [
      h('div.cluster', {}, code(it.address), h('small', {}, it.is_primary ? 'primary' : 'replica')),
      it.problem && h('small.block.problem', {}, format.inert(it.problem)),
    ]],
    ['Clients', 'number.wide', (it) => format.count(it.clients)],
    ['CPU', 'number.wide.metered', (it) => [format.percent(it.cpu), bar(it.cpu ?? 0)]],
    ['Commands/s', 'number.metered', (it) => [format.rate(it.ops_per_second), againstOthers(it, 'ops_per_second')]],
    ['Memory', 'number.metered', memory],
  ], 'No server has been reached yet.');
}

/** @param {PoolRow} pool */
function poolCard(pool) {
  const { name, topology, is_exclusive, problem, last_failover, busiest, tenants } = pool;
  const title = h('span.cluster', {}, name, health(pool), badge('', topology), is_exclusive && badge('', 'exclusive'));
  return card(title, [
    problem && note('bad', format.inert(problem)),
    last_failover && note('info', `${last_failover[1]} was replaced by a failover ${format.ago(last_failover[0])}.`),
    skews(pool).map(([what, { node, times_others: times }]) =>
      note('warn', code(node), ` has ${times >= 100 ? 'over 100' : times.toFixed(1)} times the ${what} of the other primaries. `,
        h('a', { href: '#/doctor' }, 'The doctor'), ' names the slots and keys.')),
    nodeTable(pool),
  ], [
    h('a', { href: `#/tenants?pool=${encodeURIComponent(name)}` }, format.plural(tenants, 'tenant')),
    busiest && [', the busiest is ', tenantLink(busiest[0])],
  ]);
}

/** @type {Page} */
export async function pools() {
  /** @type {{ pools: PoolRow[] }} */
  const reply = await get('nodes');
  return { title: 'Pools', body: reply.pools.map(poolCard) };
}
