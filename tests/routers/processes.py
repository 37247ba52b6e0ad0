"""For the tests that run route, tap and replay as processes."""

import json
from pathlib import Path

from tests.command.support import SCHEMA, STOCK, decode

COUNT = 3000  # of 1 KB, which is more than any buffer on the way holds
REQUEST = decode(*SCHEMA, "--type=TokenizedGenerateReqInput", STOCK)[0]


def request(rid, **fields):
    return REQUEST | {"rid": rid, "http_worker_ipc": None} | fields


def log_of(wiring):
    return Path(wiring.folder, "log").read_text()


def finish(process, status):
    output = process.communicate(timeout=60)[0]
    assert process.returncode == status
    return json.loads(output) if output else None


def stop(process, status):
    process.terminate()
    return finish(process, status)
