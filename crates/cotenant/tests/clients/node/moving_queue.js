// Adds BullMQ jobs through one gateway and works them through another, until stdin ends.
// Every job must have run once, and nothing may have failed.
const assert = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');
const { Queue, Worker } = require('bullmq');

const [adding, working] = process.argv.slice(2).map((url) => ({ connection: { url } }));

async function main() {
  /** @type {number[]} */
  const worked = [];
  const queue = new Queue('moving', adding);
  const worker = new Worker('moving', async (job) => void worked.push(job.data.n), {
    ...working,
    removeOnComplete: { count: 20 },
  });
  /** @type {Error[]} */
  const errors = [];
  queue.on('error', (error) => errors.push(error));
  worker.on('error', (error) => errors.push(error));
  await worker.waitUntilReady();

  let isOver = false;
  process.stdin.on('end', () => (isOver = true)).resume();
  console.log('started');
  let added = 0;
  while (!isOver) {
    await queue.add('count', { n: added }, added % 5 === 0 ? { delay: 30 } : {});
    added += 1;
    await sleep(20);
  }
  for (let waited = 0; worked.length < added && waited < 60_000; waited += 20) await sleep(20);
  await worker.close();
  assert.deepEqual(errors, []);
  assert.deepEqual(worked.sort((a, b) => a - b), [...Array(added).keys()]);
  assert.equal(await queue.count(), 0);
  process.exit(0);
}

main();
