"""A server at a URL, on any of the three HTTP transports. Only such a server loads this package."""
