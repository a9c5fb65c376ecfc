"""The regression gate: a project's settings, its baseline, and rulings against that."""
