"""The entry point of a cold trial."""

import sys

from loaderproof.harness import probe
from loaderproof.harness.spec import ProbeSpec
from loaderproof.model import plain

if __name__ == "__main__":
    probe.run(plain.loads(ProbeSpec, sys.argv[1].encode()))
