"""Schedules, histories and verdicts: plain data that saves as JSON."""
