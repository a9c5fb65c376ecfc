"""Finds failures that the catalogue does not hold: at random, exhaustively, or in a program."""
