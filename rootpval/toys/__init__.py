"""Drawing toys, and what their weights say about a tail."""
