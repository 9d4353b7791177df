"""One test per point of a grid, and the global p-value."""
