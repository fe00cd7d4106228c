// What the latest scan of each pool has found.

import { post } from './actions.js';
import { h } from './dom.js';
import * as format from './format.js';
import { bigKeys } from './lists.js';
import { get, isAdmin } from './session.js';
import { badge, button, card, code, empty, keyName, note, table, tenantLink } from './widgets.js';

const TONES = /** @type {const} */ ({ severe: 'bad', warning: 'warn', notice: '' });
const LISTED = 10;

/** @param {Finding} finding */
function findingView({ severity, summary, nodes, evidence, fix, commands }) {
  return h('details', { open: severity === 'severe' },
    h('summary', {}, badge(TONES[severity], severity), h('span', {}, format.inert(summary))),
    h('div', {},
      nodes.length > 0 && h('small', {}, `On ${nodes.join(', ')}`),
      h('ul', {}, evidence.map((line) => h('li', {}, format.inert(line)))),
      h('p', {}, h('b', {}, 'Fix: '), format.inert(fix)),
      commands.length > 0 && h('pre', {}, commands.map(format.inert).join('\n'))));
}

/** @param {Growth[]} growth */
function growthTable(growth) {
  return table(growth, [
    ['What', 'grow', (it) => (it.key ? keyName(it.key) : 'All its keys')],
    ['Tenant', '', (it) => tenantLink(it.tenant)],
    ['Since', 'number.wide', (it) => format.ago(it.since_ms)],
    ['From', 'number.wide', (it) => format.bytes(it.old_bytes)],
    ['To', 'number', (it) => format.bytes(it.new_bytes)],
  ], null);
}

/** @param {PoolScan} scan */
function results({ scanned_ms, findings, unchecked }) {
  if (scanned_ms === null) {
    return empty('This pool has not been scanned. A scan only reads, at a gentle pace, and on replicas where there are any. ',
      code('every = "6h"'), ' under ', code('[scans]'), ' schedules it.');
  }
  return [
    findings.length ? findings.map(findingView) : empty('The doctor has found nothing wrong.'),
    unchecked.length > 0 && h('details', {},
      h('summary', {}, h('small', {}, `Not checked, or only in part (${unchecked.length})`)),
      h('div', {}, h('ul', {}, unchecked.map((gap) => h('li', {}, format.inert(gap)))))),
  ];
}

/** @param {PoolScan} scan */
function scanCards(scan) {
  const { pool, is_running, due_ms, scanned_ms, problem, keys, is_whole, growth, big_keys } = scan;
  const start = () => post(`pools/${encodeURIComponent(pool)}/scan`, `Pool ${pool} is being scanned.`);
  const when = [
    scanned_ms && `${format.plural(keys, 'key')}${is_whole ? '' : ' (not all)'} read ${format.ago(scanned_ms)}`,
    due_ms !== null && !is_running && `next in ${format.span((due_ms - Date.now()) / 1000)}`,
  ];
  const control = is_running ? badge('info', 'scanning…') : isAdmin() && button('Scan now', start, 'small');
  return h('div.optional', {},
    card(`Pool ${pool}`, [problem && note('bad', `The last scan failed: ${format.inert(problem)}`), results(scan)],
      h('span.cluster', {}, when.filter(Boolean).join(', '), control)),
    growth.length > 0 && card(`Growth on ${pool}`, growthTable(growth.slice(0, LISTED))),
    big_keys.length > 0 && card(`Biggest keys on ${pool}`, bigKeys(big_keys.slice(0, LISTED), true)));
}

/** @type {Page} */
export async function doctor() {
  /** @type {{ scans: PoolScan[] }} */
  const { scans } = await get('scans');
  return { title: 'Doctor', body: scans.map(scanCards) };
}
