"""The best parameters for a batch of experiments."""
