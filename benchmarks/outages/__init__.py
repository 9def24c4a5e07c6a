"""Long outages and long waits: `make outages`."""
