"""Checking that a value appears, as a whole, in what the user said or a tool returned."""

from surecall.guards.grounding.spelling import comparable

__all__ = ["comparable"]
