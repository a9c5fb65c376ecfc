"""Runs trials and records their histories. It knows a subject only by its name.

docs/architecture.md has the diagram of its processes, and the glossary.
"""

import loaderproof.faults  # noqa: F401  (so that a schedule can be read back in any process)
