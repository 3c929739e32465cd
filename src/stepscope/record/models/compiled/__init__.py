"""Spans inside compiled code, and what a reader needs to tell whose they are."""
