"""A batch of experiments in, a number each out."""
