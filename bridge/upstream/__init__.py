"""Links to a server, and the search for its era."""
