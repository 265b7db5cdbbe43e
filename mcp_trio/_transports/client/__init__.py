"""Moves the messages of a client."""
