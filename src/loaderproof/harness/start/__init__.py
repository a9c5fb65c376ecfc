"""Starts a trial: the zygote, the warden and the sandbox."""
