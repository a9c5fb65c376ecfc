"""Reads the TOML files that users edit."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tomlkit import TOMLDocument


class ConfigError(ValueError):
    """In words for the user."""


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path} can't be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8, as TOML must be; save it as that") from error


def line_end_of(path: Path) -> str:
    with contextlib.suppress(OSError):
        return "\r\n" if b"\r\n" in path.read_bytes() else "\n"
    return "\n"


def parse(path: Path, text: str) -> "TOMLDocument":
    # Only now, or every command would wait for it.
    import tomlkit
    from tomlkit.exceptions import TOMLKitError

    try:
        return tomlkit.parse(text)
    except (TOMLKitError, RecursionError) as error:
        if "\n<<<<<<< " in f"\n{text}":
            raise ConfigError(f"{path} has an unresolved merge conflict") from error
        raise ConfigError(f"{path} is not valid TOML: {error}") from error
