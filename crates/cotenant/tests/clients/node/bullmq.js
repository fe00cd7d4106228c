// BullMQ, which builds most of its key names inside Lua.
const assert = require('node:assert/strict');
const { once } = require('node:events');
const { FlowProducer, Queue, QueueEvents, Worker } = require('bullmq');

const [url, tag] = process.argv.slice(2);
const prefix = process.env.QUEUE_PREFIX ?? 'bull';
const options = { connection: { url }, prefix };

/** Waits until the other tenant's copy is here too: see ../pair.rs. */
async function meet() {
  console.log('meet');
  await once(process.stdin, 'data');
}

/**
 * @param {import('bullmq').Job} job
 * @returns {Promise<unknown>}
 */
async function work(job) {
  if (job.name === 'stubborn' && job.attemptsMade < 2) throw new Error('not yet');
  if (job.name === 'album') return job.getChildrenValues();
  return `${job.name} of ${job.data.owner} by ${tag}`;
}

async function main() {
  const photos = new Queue('photos', options);
  const events = new QueueEvents('photos', { ...options, lastEventId: '0' });
  const data = { owner: tag };
  const jobs = await photos.addBulk([
    { name: 'plain', data },
    { name: 'urgent', data, opts: { priority: 1 } },
    { name: 'delayed', data, opts: { delay: 50 } },
    { name: 'stubborn', data, opts: { attempts: 3, backoff: 10 } },
  ]);
  const { job: album } = await new FlowProducer(options).add({
    name: 'album',
    queueName: 'photos',
    children: [{ name: 'cover', queueName: 'thumbnails', data, opts: { jobId: 'cover' } }],
  });
  await meet();
  assert.deepEqual(jobs.map((job) => job.id), ['1', '2', '3', '4']);
  assert.equal(await photos.count(), 5);
  await meet();

  const workers = ['photos', 'thumbnails'].map((queue) => new Worker(queue, work, options));
  for (const job of jobs) {
    assert.equal(await job.waitUntilFinished(events), `${job.name} of ${tag} by ${tag}`);
  }
  assert.deepEqual(await album.waitUntilFinished(events), {
    [`${prefix}:thumbnails:cover`]: `cover of ${tag} by ${tag}`,
  });
  await meet();
  assert.equal(await photos.getWorkersCount(), 1);
  assert.equal(await photos.getCompletedCount(), 5);
  await meet();

  await Promise.all(workers.map((worker) => worker.close()));
  await photos.obliterate();
  assert.equal(await photos.getJob('1'), undefined);
  console.log('passed');
  process.exit(0);
}

main();
