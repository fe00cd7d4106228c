#!/usr/bin/env python3
"""A handler for `cotenant kafka dispatch`: appends each tenant's values to a file of its own.

    cotenant kafka dispatch --brokers localhost:9092 --from orders --group files \\
        --tenant header:tenant -- python3 handler.py OUTPUT_DIR
"""

import base64
import json
import sys
from pathlib import Path
from typing import Any


def value_of(record: dict[str, Any]) -> bytes:
    if "value_base64" in record:
        return base64.b64decode(record["value_base64"])
    text: str = record["value"] or ""
    return text.encode()


def main() -> None:
    directory = Path(sys.argv[1])
    for line in sys.stdin.buffer:
        batch = json.loads(line)
        try:
            # A tenant id has no dots or slashes, so it is safe as a file name.
            with (directory / batch["tenant"]).open("ab") as file:
                file.writelines(value_of(record) + b"\n" for record in batch["records"])
        except OSError as error:
            print(json.dumps({"ok": False, "error": str(error)}), flush=True)
        else:
            print(json.dumps({"ok": True}), flush=True)


if __name__ == "__main__":
    main()
