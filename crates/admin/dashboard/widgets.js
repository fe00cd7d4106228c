// The parts that every page is made of.

import { h } from './dom.js';
import * as format from './format.js';
import { here, session, tenantPath } from './session.js';

/** @typedef {'good' | 'warn' | 'bad' | 'info' | ''} Tone */

/** @param {Child} title @param {Child} body @param {Child} [aside] */
export function card(title, body, aside) {
  return h('section.card', {}, h('header', {}, h('h2', {}, title), h('div.aside', {}, aside)), body);
}

/** @param {Child[]} cards */
export const columns = (...cards) => h('div.columns', {}, cards);

/** @param {Child[]} text */
export const empty = (...text) => h('p.empty', {}, text);

/** @param {Tone} tone @param {Child[]} text */
export const note = (tone, ...text) => h(`p.note.${tone}`, {}, text);

/** @param {Tone} tone @param {string} text */
export const badge = (tone, text) => h(`span.badge.${tone}`, {}, text);

/** @param {string} text */
export const code = (text) => h('code', {}, format.inert(text));

/** @param {Key} key */
export function keyName({ key, db }) {
  return [h('code.key', {}, key || '(empty name)'), db > 0 && h('small', {}, ` db ${db}`)];
}

/** @param {string} id */
export const tenantLink = (id) => h('a.tenant', { href: `#/${tenantPath(id)}`, title: id }, id);

/** @param {string} name */
export function poolLink(name) {
  return session.caller?.tenant ? name : h('a', { href: `#/tenants?pool=${encodeURIComponent(name)}` }, name);
}

/** @param {string} label @param {() => unknown} onclick @param {string} [look] */
export const button = (label, onclick, look = '') => h(`button.${look}`, { type: 'button', onclick }, label);

/** @param {[string, string, Child?][]} figures A label, a value and a remark each. */
export function tiles(figures) {
  const tile = (/** @type {typeof figures[0]} */ [label, value, remark]) =>
    h('div', {}, h('dt', {}, label), h('dd', {}, h('b', {}, value), h('small', {}, remark)));
  return h('dl.tiles', {}, figures.map(tile));
}

/** @param {number} share @param {Tone} [tone] By default, by how full it is. */
export function bar(share, tone = share >= 0.9 ? 'bad' : share >= 0.75 ? 'warn' : 'info') {
  const width = `width: ${Math.min(100, 100 * share).toFixed(1)}%`;
  return h(`span.bar.${tone}`, { 'aria-hidden': 'true' }, h('span', { style: width }));
}

/** @param {Maybe<number>} used @param {Maybe<number>} limit @param {import('./format.js').Format} show */
export function usage(used, limit, show) {
  return limit ? [show(used), h('small', {}, ` of ${show(limit)}`), bar((used ?? 0) / limit)] : show(used);
}

/**
 * A column's classes: `number` aligns right, `wide` is left out on a phone, `grow` takes the room.
 * @template Row
 * @param {Row[]} rows
 * @param {([title: Child, classes: string, cell: (row: Row) => Child] | false)[]} all
 * @param {Child} whenEmpty
 */
export function table(rows, all, whenEmpty) {
  if (!rows.length) return empty(whenEmpty);
  const shown = all.filter((column) => column !== false);
  const cells = (/** @type {Row} */ row) => shown.map(([, classes, cell]) => h(`td.${classes}`, {}, cell(row)));
  return h('div.scroll', {}, h('table', {},
    h('thead', {}, h('tr', {}, shown.map(([title, classes]) => h(`th.${classes}`, { scope: 'col' }, title)))),
    h('tbody', {}, rows.map((row) => h('tr', {}, cells(row))))));
}

/** @param {string} label @param {string} parameter @param {Maybe<string>} chosen @param {[string, string][]} choices */
export function tabs(label, parameter, chosen, choices) {
  return h('nav.tabs', { 'aria-label': label }, choices.map(([value, text], at) => {
    const isChosen = chosen ? chosen === value : at === 0;
    return h('a', { href: here({ [parameter]: value, page: null }), 'aria-current': isChosen && 'true' }, text);
  }));
}

/** @param {URLSearchParams} query */
export function rangeTabs(query) {
  return tabs('Time range', 'range', query.get('range'), [['5m', '5 min'], ['1h', '1 hour'], ['24h', '24 hours']]);
}
