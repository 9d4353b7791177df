"""Builds proposals, and turns tallies into p-values, distributions, limits and scans."""
