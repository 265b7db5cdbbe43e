"""Tracing and metrics for clients, hosts and servers, by OpenTelemetry's MCP conventions."""

from ._middleware import OpenTelemetry

__all__ = ["OpenTelemetry"]
