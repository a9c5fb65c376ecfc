"""`make scorecard`: every loader that has a short name, against the whole catalogue."""
