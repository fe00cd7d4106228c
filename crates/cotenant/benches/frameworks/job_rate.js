// Usage: job_rate.js URL JOBS CONCURRENCY. Prints the seconds taken to add the jobs and to run them.
const assert = require('node:assert/strict');
const { Queue, Worker } = require('bullmq');

const options = { connection: { url: process.argv[2] } };
const [jobs, concurrency] = process.argv.slice(3).map(Number);

/**
 * @param {() => Promise<unknown>} action
 * @returns {Promise<number>}
 */
async function secondsFor(action) {
  const start = performance.now();
  await action();
  return (performance.now() - start) / 1000;
}

/** @param {Queue} queue */
function addAll(queue) {
  let added = 0;
  const produce = async () => {
    while (added < jobs) await queue.add('empty', { number: added++ });
  };
  return Promise.all(Array.from({ length: concurrency }, produce));
}

/**
 * @param {Worker} worker
 * @returns {Promise<void>}
 */
function runAll(worker) {
  let completed = 0;
  return new Promise((resolve, reject) => {
    worker.on('error', reject).on('completed', () => ++completed === jobs && resolve());
    worker.run();
  });
}

async function main() {
  const queue = new Queue('rate', options);
  const worker = new Worker('rate', async () => {}, { ...options, concurrency, autorun: false });
  await Promise.all([queue.waitUntilReady(), worker.waitUntilReady()]);
  console.log(await secondsFor(() => addAll(queue)), await secondsFor(() => runAll(worker)));
  assert.equal(await queue.getCompletedCount(), jobs);
  process.exit(0);
}

main();
