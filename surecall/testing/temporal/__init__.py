"""A Temporal in memory. It runs the real workflows on the SDK's own runtime, and answers the SDK's own client."""
