"""The benchmark of boxwood beside its peers: see `python -m benches --help`."""
