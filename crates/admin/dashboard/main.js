// The frame around the pages: signing in, navigation, and refreshing.

import { alerts, jobs, kafka } from './background.js';
import { hideTooltip } from './chart.js';
import { doctor } from './doctor.js';
import { byId, h, update } from './dom.js';
import { clock } from './format.js';
import { overview } from './overview.js';
import { pools } from './pools.js';
import { Refusal, explain, get, hasToken, place, session, setToken } from './session.js';
import { tenant } from './tenant.js';
import { tenants } from './tenants.js';
import { button, note } from './widgets.js';

const REFRESH_MS = 2000;
const THEME = 'cotenant-theme';

/** @type {[path: string, label: string, page: Page][]} */
const PAGES = [
  ['', 'Overview', overview], ['tenants', 'Tenants', tenants], ['pools', 'Pools', pools], ['doctor', 'Doctor', doctor],
  ['jobs', 'Jobs', jobs], ['alerts', 'Alerts', alerts], ['kafka', 'Kafka', kafka],
];

/** The last view that was whole, which stays on show while the gateway does not answer. */
let shown = { path: /** @type {Maybe<string>} */ (null), at: 0 };
let round = 0;
let timer = 0;
let wantsSearch = false;

const brand = () => h('a.brand', { href: '#/' }, h('img', { src: 'assets/icon.svg', alt: '' }), 'cotenant');

/** @param {Maybe<string>} problem */
function showSignIn(problem) {
  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    setToken(/** @type {HTMLInputElement} */ (byId('token')).value.trim());
    refresh();
  }
  shown = { path: null, at: 0 };
  document.title = 'Sign in · cotenant';
  update(byId('app'), h('main.sign-in', {}, h('form.card', { onsubmit },
    brand(),
    h('label', {}, 'Token', h('input', { id: 'token', type: 'password', required: true, autocomplete: 'current-password' })),
    h('small', {}, "The admin token from the gateway's file, a read-only token, or a tenant's own. It is kept until this tab closes."),
    h('div', { role: 'alert' }, problem && note('bad', problem)),
    h('button.primary', { type: 'submit' }, 'Sign in'))));
  byId('token').focus();
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  localStorage.setItem(THEME, (dataset.theme = isDark ? 'light' : 'dark'));
}

/** @param {Caller} caller */
function navigation(caller) {
  const links = caller.tenant ? [] : PAGES.map(([path, label]) =>
    h('a', { href: `#/${path}`, 'aria-current': path === place().page && 'page' }, label));
  return h('header.top', {},
    brand(),
    h('nav', { 'aria-label': 'Pages' }, links),
    h('div.cluster', {},
      h('small.wide', {}, caller.role === 'tenant' ? `tenant ${caller.tenant}` : caller.role),
      button('Theme', switchTheme, 'small'),
      button('Sign out', () => (setToken(null), refresh()), 'small')));
}

/** @param {Caller} caller @param {View} view */
function show(caller, { title, beside, tools, body }) {
  const { path } = place();
  document.title = `${title} · cotenant`;
  update(byId('app'), [
    navigation(caller),
    h('div', { id: 'stale', role: 'alert' }),
    h('main', { id: `page-${path}` },
      h('header', {}, h('div.cluster', {}, h('h1', { id: 'title', tabindex: -1 }, title), beside), h('div.cluster', {}, tools)),
      body),
  ]);
  if (shown.path !== path) {
    scrollTo(0, 0);
    hideTooltip();
    if (shown.path !== null) byId('title').focus();
  }
  if (wantsSearch) document.getElementById('search')?.focus();
  [shown, wantsSearch] = [{ path, at: Date.now() }, false];
}

/** @param {Caller} caller */
function load(caller) {
  const { page, subject, query } = place();
  if (caller.tenant || (page === 'tenants' && subject)) return tenant(query, caller.tenant ?? subject);
  return (PAGES.find(([path]) => path === page) ?? PAGES[0])[2](query, subject);
}

/** @param {unknown} error */
function showFailure(error) {
  const isRefusal = error instanceof Refusal && error.status < 500;
  if (isRefusal && error.status === 401) {
    setToken(null);
    showSignIn('The gateway does not accept this token.');
  } else if (!session.caller) {
    showSignIn(explain(error));
  } else if (shown.path === place().path && !isRefusal) {
    update(byId('stale'), note('bad', `${explain(error)} What you see is from ${clock(shown.at)}.`));
  } else {
    show(session.caller, { title: 'Nothing to show', body: note('bad', explain(error)) });
  }
}

/** An answer that a later refresh has overtaken is dropped. */
async function refresh() {
  const own = ++round;
  clearTimeout(timer);
  // The demo prints a link with its token, which must not stay in the address bar.
  const token = place().query.get('token');
  if (token !== null) {
    setToken(token);
    history.replaceState(null, '', `#/${place().path}`);
  }
  if (!hasToken()) return showSignIn(null);
  try {
    /** @type {Caller} */
    const caller = session.caller ?? (await get('whoami'));
    if (own === round) session.caller = caller;
    const view = await load(caller);
    if (own === round) show(caller, view);
  } catch (error) {
    if (own === round) showFailure(error);
  }
  if (own === round && session.caller && !document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

addEventListener('keydown', (event) => {
  const isTyping = event.target instanceof HTMLInputElement || document.querySelector('dialog');
  if (event.key !== '/' || isTyping || !session.caller || session.caller.tenant) return;
  event.preventDefault();
  wantsSearch = true;
  if (place().path === 'tenants') byId('search').focus();
  else location.hash = '#/tenants';
});
addEventListener('hashchange', refresh);
document.addEventListener('visibilitychange', () => session.caller && !document.hidden && refresh());
document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? '';
session.refresh = refresh;
refresh();
