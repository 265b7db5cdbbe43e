"""Moves the messages of a server."""
