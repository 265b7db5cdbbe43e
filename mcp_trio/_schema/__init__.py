"""Type hints to and from JSON Schema, and validation that is safe to run."""
