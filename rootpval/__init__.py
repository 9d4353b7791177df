"""Toy p-values and distributions of test statistics, from ROOT files."""
