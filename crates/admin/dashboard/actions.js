// Whatever changes something: a dialog that says what will happen, and then one call.

import { byId, h, update } from './dom.js';
import * as format from './format.js';
import { call, explain, get, session, tenantPath } from './session.js';
import { keyName, note } from './widgets.js';

const TOAST_MS = 6000;
let toastTimer = 0;

/** @param {string} text */
function toast(text) {
  update(byId('toast'), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => update(byId('toast'), null), TOAST_MS);
}

/** For what needs no question. @param {string} path @param {string} done */
export async function post(path, done) {
  toast(await call('POST', path).then(() => done, explain));
  session.refresh();
}

/** @param {Child} label @param {string} name @param {import('./dom.js').Attributes} [attributes] */
function field(label, name, attributes = {}) {
  return h('label', {}, h('span', {}, label), h('input', { name, autocomplete: 'off', spellcheck: 'false', ...attributes }));
}

/** @param {string} label @param {string} name @param {string[]} options */
function choice(label, name, options) {
  return h('label', {}, label, h('select', { name, required: true }, options.map((text) => h('option', {}, text))));
}

/**
 * @param {object} question
 * @param {Child} question.title
 * @param {Child} question.body
 * @param {string} question.verb
 * @param {boolean} [question.isGrave]
 * @param {(values: Record<string, string>) => Promise<string>} question.act Returns what to say afterwards.
 */
function ask({ title, body, verb, isGrave, act }) {
  const problem = h('div', { role: 'alert' });
  const confirm = h(isGrave ? 'button.danger' : 'button.primary', { type: 'submit' }, verb);
  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(/** @type {HTMLFormElement} */ (event.target)));
    confirm.toggleAttribute('disabled', true);
    try {
      const done = await act(/** @type {Record<string, string>} */ (values));
      if (done) toast(done);
      dialog.close();
      session.refresh();
    } catch (error) {
      update(problem, note('bad', format.inert(explain(error))));
      confirm.toggleAttribute('disabled', false);
    }
  }
  const cancel = h('button', { type: 'button', onclick: () => dialog.close() }, 'Cancel');
  const form = h('form', { onsubmit }, h('h2', { id: 'question' }, title), body, problem, h('footer', {}, cancel, confirm));
  const dialog = /** @type {HTMLDialogElement} */ (h('dialog', { 'aria-labelledby': 'question', onclose: () => dialog.remove() }, form));
  document.body.append(dialog);
  dialog.showModal();
}

/** @type {Record<string, string>} */
const EFFECTS = {
  split: 'Its members move to many small keys while it stays in use. The application goes on using one name. A merge undoes it.',
  merge: 'Its members move back into one key while it stays in use.',
  purge: 'The key and all its members are erased, in small steps. This cannot be undone.',
};

/** @param {string} kind @param {Key} key */
export function keyJob(kind, key) {
  const { tenant, db, key_hex } = key;
  const verb = kind[0].toUpperCase() + kind.slice(1);
  const isGrave = kind === 'purge';
  const proof = { required: true, pattern: tenant.replace(/[^\w]/g, (found) => `\\x${found.charCodeAt(0).toString(16).padStart(2, '0')}`) };
  ask({
    title: [`${verb} `, keyName(key), ` of ${tenant}?`],
    body: [h('p', {}, EFFECTS[kind]), isGrave && field(['Type ', h('b', {}, tenant), ' to confirm'], 'proof', proof)],
    verb,
    isGrave,
    async act() {
      await call('POST', 'jobs', { kind, tenant, db, key_hex });
      location.hash = '#/jobs';
      return `The ${kind} has started.`;
    },
  });
}

export function newJob() {
  ask({
    title: 'Start a job on a key',
    body: [
      choice('Job', 'kind', Object.keys(EFFECTS)),
      field('Tenant', 'tenant', { required: true }),
      field('Key, as the tenant names it', 'key', { required: true }),
      field('Database', 'db', { type: 'number', min: 0, max: 255, value: 0, required: true }),
    ],
    verb: 'Continue',
    async act({ kind, tenant, key, db }) {
      await get(tenantPath(tenant));
      const key_hex = [...new TextEncoder().encode(key)].map((byte) => byte.toString(16).padStart(2, '0')).join('');
      keyJob(kind, { tenant, db: Number(db), key: format.inert(key), key_hex });
      return '';
    },
  });
}

/** Only what differs from `before` is sent. @param {string} id @param {number} [maxOps] A suggestion. */
export async function setLimits(id, maxOps) {
  /** @type {Maybe<TenantPage>} */
  const page = await get(`${tenantPath(id)}/activity`).catch((error) => (toast(explain(error)), null));
  if (!page) return;
  const size = page.max_memory_bytes;
  /** @type {Record<string, string>} */
  const before = {
    max_ops: String(page.limits.max_ops ?? ''),
    max_memory: size === null ? '' : size % 2 ** 20 ? `${size}b` : `${size / 2 ** 20}mb`,
    weight: String(page.limits.weight),
  };
  ask({
    title: `Limits of ${id}`,
    body: [
      h('p', {}, 'They hold on all gateways within a second. An empty field goes back to what the file or the tier says.'),
      field('Requests a second (max_ops)', 'max_ops', { type: 'number', min: 1, value: maxOps ?? before.max_ops }),
      field('Memory, such as 512mb (max_memory)', 'max_memory', { value: before.max_memory }),
      field('Share of a busy server (weight)', 'weight', { type: 'number', min: 1, value: before.weight }),
    ],
    verb: 'Apply',
    async act(values) {
      const changed = Object.entries(values).filter(([name, text]) => text.trim() !== before[name]);
      if (!changed.length) return 'Nothing has changed.';
      const typed = changed.map(([name, text]) => [name, !text.trim() ? null : name === 'max_memory' ? text : Number(text)]);
      await call('PATCH', tenantPath(id), { settings: Object.fromEntries(typed) });
      return `The limits of ${id} have changed.`;
    },
  });
}

/** @param {string} id @param {string} from */
export async function move(id, from) {
  /** @type {{ pools: { name: string }[] }} */
  const { pools } = await get('pools').catch(() => ({ pools: [] }));
  const others = pools.map((pool) => pool.name).filter((name) => name !== from);
  if (!others.length) return toast('There is no other pool to move to. Add one to the file, and reload.');
  ask({
    title: `Move ${id} from ${from}`,
    body: [
      h('p', {}, 'Its data is copied and verified while it stays in use. Its requests wait for a moment at the cutover, and the old copy is kept for a day.'),
      choice('To pool', 'to', others),
    ],
    verb: 'Move',
    async act({ to }) {
      await call('POST', `${tenantPath(id)}/migration`, { to });
      location.hash = '#/jobs';
      return 'The move has started.';
    },
  });
}

/** @param {string} id */
export function suspend(id) {
  ask({
    title: `Suspend ${id}?`,
    body: h('p', {}, 'Its connections are closed and its logins refused, until you resume it. Its data stays.'),
    verb: 'Suspend',
    isGrave: true,
    act: () => call('POST', `${tenantPath(id)}/suspend`).then(() => `${id} is suspended.`),
  });
}
