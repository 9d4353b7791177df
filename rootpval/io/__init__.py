"""ROOT, TOML and JSON in, ROOT out. The only place that imports uproot."""
