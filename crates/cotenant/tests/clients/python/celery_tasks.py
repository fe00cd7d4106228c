"""Celery, with Redis as its broker and its result store."""

from celery import Celery, chord, signature
from celery.contrib.testing.worker import start_worker
from pair import TAG, URL, expect, meet

PATIENCE_SECONDS = 120


def sign(text: str) -> str:
    return f"{text}, signed by {TAG}"


def bundle(letters: list[str]) -> list[str]:
    return [TAG, *letters]


def main() -> None:
    app = Celery("post", broker=URL, backend=URL)
    app.task(name="sign")(sign)
    app.task(name="bundle")(bundle)
    early = app.send_task("sign", [TAG], task_id="early")
    meet()

    with start_worker(
        app, perform_ping_check=False, shutdown_timeout=PATIENCE_SECONDS, hostname=TAG
    ):
        meet()
        expect(early.get(PATIENCE_SECONDS), f"{TAG}, signed by {TAG}")
        texts = [f"letter {number} of {TAG}" for number in range(8)]
        letters = [signature("sign", [text], app=app) for text in texts]
        bundled = chord(letters, app=app)(signature("bundle", app=app))
        expect(bundled.get(PATIENCE_SECONDS), bundle([sign(text) for text in texts]))
        # Remote control is a broadcast by pub/sub.
        replies = app.control.ping(timeout=PATIENCE_SECONDS, limit=1)
        expect([name.split("@")[-1] for reply in replies for name in reply], [TAG])
        meet()
    print("passed")


if __name__ == "__main__":
    main()
