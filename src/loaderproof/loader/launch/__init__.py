"""Starts workers. The trainer calls it, and it goes on in the helper or the new interpreter."""
