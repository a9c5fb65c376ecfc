import contextlib
import functools

import pytest

from loaderproof.harness import sandbox
from loaderproof.harness.runner import Runner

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
