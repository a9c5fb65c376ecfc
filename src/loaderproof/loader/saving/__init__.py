"""Saves a loader's place as plain data, and carries on from it. It all runs in the trainer."""
