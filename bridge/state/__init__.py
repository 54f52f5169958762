"""What the bridge remembers, and the bounds on it."""
