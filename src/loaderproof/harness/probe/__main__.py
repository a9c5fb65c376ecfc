"""The entry point of a cold trial."""

import sys

from loaderproof.harness import probe
from loaderproof.harness.spec import ProbeSpec, load

if __name__ == "__main__":
    probe.run(load(ProbeSpec, sys.argv[1]))
