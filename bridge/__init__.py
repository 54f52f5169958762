"""A proxy that lets an MCP client of any revision reach an MCP server of any revision."""

NAME = "mcp-compat-bridge"
__version__ = "0.1.0"
