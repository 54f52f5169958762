"""Payloads, rewritten for the revision of whoever receives them. What needs no change is returned as it came."""
