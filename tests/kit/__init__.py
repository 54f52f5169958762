"""Scripted peers, so that a test can show both wires of a conversation through a real bridge."""
