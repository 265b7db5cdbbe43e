"""A module for each command. What they share is in the package above."""
