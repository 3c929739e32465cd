"""Whose work each launch of compiled code is."""
