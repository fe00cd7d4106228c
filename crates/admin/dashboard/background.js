// The pages of what goes on in the background: jobs, alerts and Kafka's consumers.

import { newJob } from './actions.js';
import * as format from './format.js';
import { alertTable, jobTable, lagTable } from './lists.js';
import { get, isAdmin } from './session.js';
import { button, card, code, empty, note } from './widgets.js';

const LISTED_JOBS = 50;

/** @type {Page} */
export async function jobs() {
  /** @type {{ jobs: Job[] }} */
  const { jobs: all } = await get('jobs');
  const hasEnded = (/** @type {Job} */ job) => ['done', 'cancelled', 'failed'].includes(job.state);
  const idle = "No job is under way. Splits and purges start from a big key, and moves from a tenant's page.";
  return {
    title: 'Jobs',
    tools: isAdmin() && button('Start a job', newJob, 'primary'),
    body: [
      card('Under way', jobTable(all.filter((job) => !hasEnded(job)), idle)),
      card('Ended', jobTable(all.filter(hasEnded).slice(0, LISTED_JOBS), 'No job has ended yet.')),
    ],
  };
}

/** @param {AlertList} list */
function delivery({ has_webhook, webhook_problem, unsent, dropped }) {
  if (!has_webhook) return note('info', 'Alerts are only shown and logged. To have them sent, set ', code('webhook'), ' under ', code('[alerts]'), '.');
  if (!webhook_problem) return note('good', 'Alerts go to the webhook.');
  return note('bad', `The webhook takes nothing: ${webhook_problem}. Notices waiting: ${unsent}. Dropped: ${dropped}.`);
}

/** @type {Page} */
export async function alerts() {
  /** @type {AlertList} */
  const list = await get('alerts');
  return {
    title: 'Alerts',
    body: [
      delivery(list),
      card('Firing', alertTable(list.firing, 'No alert is firing.')),
      card('Resolved', alertTable(list.resolved, 'No alert has been resolved yet.')),
    ],
  };
}

/** @param {KafkaLag} lag */
function backlogs({ is_configured, measured_ms, problem, tenants, omitted }) {
  if (!is_configured) {
    return empty('Kafka is not being watched. It takes a ', code('[kafka]'), ' section with ', code('from'), ' and a ', code('group'), ', and a build with Kafka.');
  }
  return [
    problem && note('bad', `The backlog could not be measured: ${format.inert(problem)}`),
    measured_ms === null ? !problem && empty('Measuring…') : lagTable(tenants),
    omitted > 0 && empty(`${format.count(omitted)} smaller backlogs are left out.`),
  ];
}

/** @type {Page} */
export async function kafka() {
  /** @type {KafkaLag} */
  const lag = await get('kafka/lag');
  return { title: 'Kafka', body: card('Backlog by tenant', backlogs(lag), lag.measured_ms && `Measured ${format.ago(lag.measured_ms)}`) };
}
