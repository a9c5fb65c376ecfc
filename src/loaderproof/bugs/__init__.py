"""The five founding bugs, shown on the real old releases. Their scripts are in ``repro/``."""
