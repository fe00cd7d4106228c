// All tenants, ranked, a page at a time.

import { h } from './dom.js';
import * as format from './format.js';
import { tenantTable } from './lists.js';
import { get, here, session } from './session.js';
import { code, tabs } from './widgets.js';

const PAGE_ROWS = 25;

/** @param {Event} event */
function search(event) {
  history.replaceState(null, '', here({ search: /** @type {HTMLInputElement} */ (event.target).value, page: null }));
  session.refresh();
}

/** @param {number} page @param {number} total */
function pager(page, total) {
  const [first, last] = [page * PAGE_ROWS + 1, Math.min(total, (page + 1) * PAGE_ROWS)];
  const turn = (/** @type {string} */ text, /** @type {number} */ to, /** @type {boolean} */ exists) =>
    h('a.button.small', { href: exists && here({ page: to }), 'aria-disabled': !exists && 'true' }, text);
  return h('footer.pager', {},
    h('span', {}, first <= last && `${format.count(first)} to ${format.count(last)} of ${format.count(total)}`),
    turn('Previous', page - 1, page > 0), turn('Next', page + 1, last < total));
}

/** @type {Page} */
export async function tenants(query) {
  const [by, text, pool] = ['by', 'search', 'pool'].map((name) => query.get(name));
  const page = Math.max(0, Math.floor(Number(query.get('page'))) || 0);
  /** @type {Ranking} */
  const ranking = await get('ranking', { by, search: text, pool, offset: page * PAGE_ROWS, limit: PAGE_ROWS });
  const whenEmpty = text || pool || page ? 'No tenant matches.' : ['There are no tenants yet. ', code('cotenant tenant add acme'), ' adds one.'];
  return {
    title: 'Tenants',
    beside: pool && h('a.button.small', { href: here({ pool: null, page: null }), title: 'Show every pool' }, `on ${pool} ×`),
    body: h('section.card', {},
      h('header.filters', {},
        h('input', { id: 'search', type: 'search', placeholder: 'Find a tenant (press /)', 'aria-label': 'Find a tenant', value: text, oninput: search }),
        tabs('Rank by', 'by', by, [
          ['server_time', 'Server time'], ['requests', 'Requests'], ['latency', 'Latency'], ['throttling', 'Throttling'], ['memory', 'Memory'],
        ])),
      tenantTable(ranking.tenants, by, whenEmpty),
      ranking.total > 0 && pager(page, ranking.total)),
  };
}
