"""What ``--data`` names: files, folders and HTTP servers."""

import os
import urllib.parse
from pathlib import Path

_PORTS = {"http": 80, "https": 443}


def is_server(source: str) -> bool:
    return not source.startswith("/")


def source_of(text: str, folder: Path) -> str:
    """A real, absolute path, or SCHEME://HOST:PORT. Raises ValueError if it is neither."""
    if "://" not in text:
        path = os.path.realpath(folder / os.path.expanduser(text))
        if not text or not (os.path.isdir(path) or os.path.isfile(path)):
            raise ValueError(f"there is no file or folder {text!r}")
        return path
    # What is left out, a password or a signed query, must not reach a report.
    parts = urllib.parse.urlsplit(text)
    if parts.scheme not in _PORTS or not (host := parts.hostname):
        raise ValueError(
            f"a server is named as http://HOST or https://HOST, not as {parts.scheme}://…; for an "
            "object store, name its endpoint"
        )
    host = f"[{host}]" if ":" in host else host
    return f"{parts.scheme}://{host}:{parts.port or _PORTS[parts.scheme]}"


def label_of(source: str) -> str:
    """As short as a user would type it."""
    if is_server(source):
        return source
    relative = os.path.relpath(source)
    return source if relative.startswith("..") else relative
