"""Choosing among uvicorn's parsers of HTTP/1.1, which dev/venv.sh installs off the path."""

import importlib
import sys
from pathlib import Path


def choose_parser(parser: str) -> None:
    """In a server's process, leave uvicorn no better parser than "h11", "httptools" or "zttp"."""
    sys.path.append(str(Path(sys.prefix, "http-parsers")))
    for other in {"httptools", "zttp"} - {parser}:
        sys.modules[other] = None  # type: ignore[assignment]
    sys.modules.pop("uvicorn.protocols.http.auto", None)
    chosen = importlib.import_module("uvicorn.protocols.http.auto").AutoHTTPProtocol
    if not chosen.__module__.endswith(f".{parser}_impl"):
        raise RuntimeError(f"uvicorn chose {chosen}, and not {parser}")
