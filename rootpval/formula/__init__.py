"""Formulas and cuts, parsed and never run as code, and their derivatives."""
