"""Runs the programs of ``model/program.py`` inside a trial, and reports what they see."""
