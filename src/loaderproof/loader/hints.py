"""Under ``run`` and ``install``, an error names the option that would have survived it."""

import errno
import sys

from loaderproof.loader.job import Job
from loaderproof.loader.stats import log

REPLACE = (
    "loaderproof: 'run --replace-bad-samples N' would load other samples in place of up to N bad "
    "ones, and name them."
)
_RETRY = "loaderproof: if this error may pass, 'run --retry-on OSError' would try again."
_STALL = "loaderproof: 'run --stall-timeout SECONDS', below the timeout, would replace that worker."
_PASSING = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EHOSTUNREACH, errno.ENETUNREACH}


def for_timeout(job: Job) -> list[str]:
    return [_STALL] if job.drop_in and not job.options.stall_timeout else []


def add_to(error: Exception, job: Job) -> None:
    """As a note, so that its type and its message stay as they are."""
    may_pass = isinstance(error, ConnectionError | TimeoutError) or (
        isinstance(error, OSError) and error.errno in _PASSING
    )
    if may_pass and not job.options.retry_on:
        hint = _RETRY
    elif "sample_index" in vars(error) and not job.options.replace_bad_samples:
        hint = REPLACE
    else:
        return
    if not job.drop_in or isinstance(error, StopIteration):
        return
    if sys.version_info < (3, 11):  # which prints no notes
        log.warning("%s", hint.removeprefix("loaderproof: "))
    elif hint not in (notes := vars(error).get("__notes__", [])):
        vars(error)["__notes__"] = [*notes, hint]
