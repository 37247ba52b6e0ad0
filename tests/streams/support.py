"""Ways to set up a server, and to read the text of an answer."""

import contextlib
import functools
import ssl
import subprocess
import sys

import pytest

from tokenwire.sglang._attach._scenarios import _http_client, _steps
from tokenwire.sglang._attach._scenarios._http_client import HOST, Client

LENGTH = {"type": "length", "length": 1}

PROTOCOLS = [
    "h11",
    "httptools",
    pytest.param(
        "zttp", marks=pytest.mark.skipif(sys.version_info < (3, 11), reason="needs Python 3.11")
    ),
]


class TlsClient(Client):
    def __init__(self, port, tls):
        super().__init__(port)
        self.socket = tls.wrap_socket(self.socket, server_hostname=HOST)

    def read(self):
        with contextlib.suppress(ssl.SSLWantReadError):
            super().read()


def with_tls(folder):
    """A server's arguments for a new certificate, and a way to connect that trusts it."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    options = ["-addext", f"subjectAltName=IP:{HOST}", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    connect = functools.partial(TlsClient, tls=ssl.create_default_context(cafile=certificate))
    return [f"--ssl-keyfile={key}", f"--ssl-certfile={certificate}"], connect


def text_batch(rows, **columns):
    """A step of one token for each row, which is a request, its text, and perhaps a finish."""
    step = _steps.batch([_steps.Row(request, [9], *finish) for request, _, *finish in rows])
    batch = _steps.with_texts(step, [row[1] for row in rows])
    for name, values in columns.items():
        setattr(batch, name, values)
    return batch


def texts_of(route, response):
    """The new text in each event that has any, for a server whose output is cumulative."""
    events = response.events()
    if route == _http_client.GENERATE:
        wholes = [event["text"] for event in events]
        assert all(map(str.startswith, wholes[1:], wholes))
        assert all(len(e["output_ids"]) == e["meta_info"]["completion_tokens"] for e in events)
        texts = map(str.removeprefix, wholes, ["", *wholes])
    elif route == _http_client.MESSAGES:
        deltas = [event.get("delta", {}) for event in events]
        texts = [delta.get("text") or delta.get("thinking") for delta in deltas]
    else:
        parts = [one.get("delta", one) for event in events for one in event["choices"]]
        texts = [p.get("text") or p.get("content") or p.get("reasoning_content") for p in parts]
    return list(filter(None, texts))
