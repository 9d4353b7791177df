"""Finding the ways into a tail."""
