"""Listeners for clients: Streamable HTTP, HTTP+SSE and stdio."""
