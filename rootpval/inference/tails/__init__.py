"""Choosing a sampler, building its proposal, and checking its estimate."""
