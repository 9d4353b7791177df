"""Parameters, shapes and channels: rates, derivatives, the likelihood, and drawing toys."""
