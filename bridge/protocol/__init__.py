"""What is on the wire, with no I/O."""
