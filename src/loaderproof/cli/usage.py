"""What the commands share: exit statuses, and the checking of arguments."""

import argparse
import enum
import re
from typing import NoReturn


class Status(enum.IntEnum):
    HELD = 0
    FAILED = 1
    BAD_USAGE = 2
    UNJUDGED = 3


class UsageError(Exception):
    """Shown as one line."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see '{self.prog} --help')")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**63:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 2**63 - 1")
    return int(text)


def subject_name(text: str) -> str:
    if not re.fullmatch(r"[\w.]+:[\w.]+", text):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not MODULE:ATTR, as in torch.utils.data:DataLoader"
        )
    return text
