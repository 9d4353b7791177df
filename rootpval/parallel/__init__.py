"""Blocks of work on workers, and checkpoints. Nothing here knows any statistics."""
