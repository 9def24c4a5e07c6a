"""Keys and limits under load: `make operations`."""
