import functools

import pytest

from fixtures.trapped import RefusedError, under
from loaderproof.faults.storage import FailRead


@functools.cache
def _refusal():
    try:
        under(FailRead(), lambda: None)
    except RefusedError as error:
        return str(error)
    return ""


@pytest.fixture(autouse=True)
def _seccomp():
    if _refusal():
        pytest.skip(_refusal())
