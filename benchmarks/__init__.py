"""Programs that time each stage beside its peers: `make bench`."""
