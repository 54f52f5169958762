"""The adapters between a session and a service."""
