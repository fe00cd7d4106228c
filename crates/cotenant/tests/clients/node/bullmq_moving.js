// A BullMQ queue that is filled through one gateway and worked through another, until stdin ends.
// With `faults`, connections may be killed, so a job may run twice.
const assert = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');
const { Queue, Worker } = require('bullmq');

const [producerUrl, workerUrl, faults] = process.argv.slice(2);
const recovery = faults ? { lockDuration: 3000, stalledInterval: 1000, maxStalledCount: 1000 } : {};

/** @param {unknown} error */
function mishap(error) {
  if (!faults) throw error;
}

async function main() {
  let isOver = false;
  process.stdin.on('end', () => (isOver = true)).resume();
  /** @type {Map<string | undefined, number>} */
  const runs = new Map();
  const queue = new Queue('{jobs}', { connection: { url: producerUrl } }).on('error', mishap);
  const work = async (/** @type {import('bullmq').Job} */ job) => {
    if (runs.size === 0) console.log('running');
    runs.set(job.id, (runs.get(job.id) ?? 0) + 1);
  };
  const options = { connection: { url: workerUrl }, runRetryDelay: 100, ...recovery };
  new Worker('{jobs}', work, options).on('error', mishap);

  let added = 0;
  while (!isOver) {
    const delay = added % 5 === 4 ? 30 : 0;
    await queue.add('job', {}, { jobId: `job${added}`, delay }).then(() => added++, mishap);
    await sleep(100);
  }
  for (let waits = 0; (await queue.getCompletedCount()) < added; waits++) {
    assert(waits < 1200, `jobs are lost: ${JSON.stringify(await queue.getJobCounts())}`);
    await sleep(50);
  }
  for (let number = 0; number < added; number++) {
    const count = runs.get(`job${number}`) ?? 0;
    assert(faults ? count >= 1 : count === 1, `job ${number} ran ${count} times`);
  }
  console.log('passed');
  process.exit(0);
}

main();
