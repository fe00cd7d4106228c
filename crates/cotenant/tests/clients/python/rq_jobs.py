"""RQ, which stores key names as values, reads them from replies and writes them into Lua."""

from pair import TAG, URL, expect, meet
from redis import Redis
from rq import Queue, Retry, Worker
from rq.job import Job


class Clerk(Worker):
    def unsubscribe(self) -> None:
        """RQ's own races with its listening thread, and can wait a minute on any server."""


def sign(text: str) -> str:
    return f"{text}, signed by {TAG}"


def refuse() -> None:
    Redis.from_url(URL).incr("attempts")
    raise RuntimeError("refused on purpose")


def main() -> None:
    redis = Redis.from_url(URL)
    letters, drafts = (Queue(name, connection=redis) for name in ("letters", "drafts"))
    first = letters.enqueue("rq_jobs.sign", f"first of {TAG}", job_id="first")
    second = letters.enqueue(
        "rq_jobs.sign", f"second of {TAG}", job_id="second", depends_on=first
    )
    letters.enqueue("rq_jobs.refuse", job_id="refused", retry=Retry(max=2))
    drafts.enqueue("rq_jobs.sign", TAG, job_id="draft")
    worker = Clerk([letters], connection=redis, name="clerk")
    meet()
    expect(letters.job_ids, ["first", "refused"])
    expect(sorted(queue.name for queue in Queue.all(redis)), ["drafts", "letters"])
    meet()

    # Five runs: two letters and three attempts. Outside burst mode it dequeues by blocking.
    worker.work(max_jobs=5, logging_level="CRITICAL")
    meet()
    expect(first.return_value(refresh=True), f"first of {TAG}, signed by {TAG}")
    expect(second.return_value(refresh=True), f"second of {TAG}, signed by {TAG}")
    expect(letters.failed_job_registry.get_job_ids(), ["refused"])
    expect(redis.get("attempts"), b"3")
    expect(drafts.empty(), 1)
    expect(Job.exists("draft", redis), False)
    print("passed")


if __name__ == "__main__":
    main()
