"""Describing an agent's rules, and comparing two releases of them."""
