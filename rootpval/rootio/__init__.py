"""Histograms and ntuples in, ROOT objects out. Nothing else imports uproot."""
