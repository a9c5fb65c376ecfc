"""Looks for programs that fare worse under a loader than under torch's."""
