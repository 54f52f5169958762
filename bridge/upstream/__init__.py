"""Connectors to a server: HTTP, HTTP+SSE and child processes."""
