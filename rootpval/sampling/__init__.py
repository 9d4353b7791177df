"""Plain, importance and splitting samplers, and running their blocks."""
