"""The `check` command: what a server is, what clients will get from it, and why it cannot be reached."""
