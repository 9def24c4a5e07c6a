"""Chooses the few tools that a request needs. Nothing heavy is imported until a router is compiled."""

from surecall.routing.router import Router
from surecall.routing.types import Intent, Offer, Routed, RouteQuery, ToolCard

__all__ = ["Intent", "Offer", "RouteQuery", "Routed", "Router", "ToolCard"]
