import contextlib
import functools
import os

import pytest

from loaderproof.harness import sandbox
from loaderproof.harness.runner import Runner

# Tests run side by side, where OpenMP's spinning threads make some ten times as slow.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

pytest_plugins = ["pytester"]
pytest.register_assert_rewrite("fixtures.checks")

_why_no_namespaces = functools.cache(sandbox.why_no_namespaces)


@pytest.fixture(scope="session")
def runner():
    with contextlib.closing(Runner()) as runner:
        yield runner


@pytest.fixture
def namespaces():
    if reason := _why_no_namespaces():
        pytest.skip(f"needs pid and mount namespaces ({reason})")
