"""The tasks extension: tool calls that outlive their request."""
