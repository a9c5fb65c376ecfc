"""Typed wrappers around Linux interfaces. Imports nothing else of ours."""
