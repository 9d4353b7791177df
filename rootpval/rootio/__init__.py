"""Histograms and ntuples in, ROOT objects out. Nothing else imports uproot."""

# Of the files of results. docs/output.md describes them.
FORMAT_VERSION = 2
