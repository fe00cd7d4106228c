// The first page: who is taking the servers' time, with which key, and what to do.

import { chart } from './chart.js';
import { h } from './dom.js';
import * as format from './format.js';
import { alertTable, bigKeys, fixButton, hotKeys, tenantTable } from './lists.js';
import { poolSummary } from './pools.js';
import { get, tenantPath } from './session.js';
import { badge, card, code, columns, keyName, rangeTabs, table, tenantLink, tiles } from './widgets.js';

const OTHERS_COLOR = 5;

/** @param {import('./widgets.js').Tone} tone @param {Child} title @param {Child[]} body */
const verdict = (tone, title, ...body) => h(`section.verdict.${tone}`, {}, h('h2', {}, title), body);

/** @param {Suspect} suspect */
function blame({ tenant, pool, share, server_time, usual_server_time: usual, key, evidence, fixes }) {
  const change = usual !== null && server_time > 2 * usual ? `, up from its usual ${format.percent(usual)}` : '';
  const buttons = fixes.filter((fix) => fix.action && fix.action.kind !== 'purge').slice(0, 2);
  return verdict('warn',
    [tenantLink(tenant), ` takes ${format.percent(share)} of the server time on pool ${pool}`],
    h('p', {}, `That is ${format.percent(server_time)} of one server${change}. `,
      key ? ['Its key ', keyName(key), ` ${evidence}.`] : 'No single key stands out.'),
    h('div.cluster', {},
      buttons.map((fix, at) => fixButton(fix, tenant, pool, at ? '' : 'primary')),
      h('a.button', { href: `#/${tenantPath(tenant)}` }, `Open ${tenant}`)));
}

/** @param {Overview} now */
function verdictOn(now) {
  const down = now.pools.filter((pool) => pool.problem);
  if (down.length) {
    return verdict('bad', `Pool ${down.map((pool) => pool.name).join(', ')} cannot be used`,
      down.map((pool) => h('p', {}, format.inert(`${pool.problem}`))));
  }
  if (now.suspect) return blame(now.suspect);
  if (!now.tenants) {
    return verdict('info', 'There are no tenants yet',
      h('p', {}, code('cotenant tenant add acme'), ' adds one, and prints the URL for its application.'));
  }
  if (!now.measured_seconds) return verdict('info', 'Measuring', h('p', {}, 'The first figures take two seconds.'));
  const busy = now.pools.flatMap((pool) => pool.nodes).find((node) => (node.cpu ?? 0) >= 0.8);
  if (busy) {
    return verdict('warn', `Server ${busy.address} is ${format.percent(busy.cpu)} busy`,
      h('p', {}, 'No tenant is crowding out another. ', h('a', { href: '#/doctor' }, 'The doctor'), ' looks for other causes.'));
  }
  return verdict('good', 'No tenant stands out',
    h('p', {}, `Together they take ${format.percent(now.server_time)} of one server's time, and every pool is up.`));
}

/** @param {Overview} now @param {Column} column */
function linesOfLeaders({ leaders, leader_histories: histories }, column) {
  return leaders.map(({ id }, color) => ({ name: id, values: histories[color][column], color }));
}

/** @param {Overview} now */
function serverTime(now) {
  const lines = linesOfLeaders(now, 'server_time');
  const rest = now.history.server_time.map((total, at) =>
    Math.max(0, lines.reduce((left, line) => left - Number(line.values[at]), Number(total))));
  const others = now.tenants > lines.length ? [{ name: 'all others', values: rest, color: OTHERS_COLOR }] : [];
  return chart(now.history, [...lines, ...others], format.percent);
}

/** @param {GatewayRow[]} gateways */
function gatewayTable(gateways) {
  return table(gateways, [
    ['Gateway', 'grow', (it) => h('div.cluster', {}, code(it.name), it.is_this_one && badge('', 'this one'), it.leads && badge('info', 'sends alerts'))],
    ['Up for', 'number.wide', (it) => format.span((Date.now() - it.started_ms) / 1000)],
    ['Clients', 'number', (it) => format.count(it.clients)],
    ['Requests/s', 'number', (it) => format.rate(it.requests_per_second)],
  ], null);
}

/** @type {Page} */
export async function overview(query) {
  /** @type {Overview} */
  const now = await get('overview', { range: query.get('range') });
  const link = (/** @type {string} */ href, /** @type {string} */ text) => h('a', { href }, text);
  const ofTenants = [
    columns(
      card('Server time', serverTime(now), '100% keeps one server busy'),
      card('Latency, p99', chart(now.history, linesOfLeaders(now, 'p99_us'), format.micros), 'At the gateway, with any wait')),
    card('Busiest tenants', tenantTable(now.leaders, null, null, true), link('#/tenants', `All ${format.count(now.tenants)}`)),
    columns(card('Hot keys', hotKeys(now.hot_keys, true)), card('Big keys', bigKeys(now.big_keys, true, false))),
  ];
  return {
    title: 'Overview',
    tools: rangeTabs(query),
    body: [
      verdictOn(now),
      tiles([
        ['Requests/s', format.rate(now.requests_per_second), `${format.rate(now.errors_per_second)} errors/s`],
        ['Server time', format.percent(now.server_time), 'of one server'],
        ['Latency, p99', format.micros(now.p99_us), `median ${format.micros(now.p50_us)}`],
        ['Memory', format.bytes(now.memory_bytes), format.plural(now.tenants, 'tenant')],
        ['Clients', format.count(now.clients), `on ${format.plural(now.gateways.length, 'gateway')}`],
      ]),
      h('div.optional', {}, now.alerts.length > 0 && card('Alerts', alertTable(now.alerts.slice(0, 3), null), link('#/alerts', `${now.alerts.length} firing`))),
      now.tenants > 0 && ofTenants,
      columns(card('Pools', poolSummary(now.pools), link('#/pools', 'Nodes')), card('Gateways', gatewayTable(now.gateways))),
    ],
  };
}
