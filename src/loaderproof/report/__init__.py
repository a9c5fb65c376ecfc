"""Presents results: on a terminal, and in files."""
