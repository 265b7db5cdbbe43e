"""Nurseries, deadlines and the thread portal: the scopes that everything else lives in."""
