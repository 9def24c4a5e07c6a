"""The demo's agent: the ops toolkit on a sample shop, with receivers on this machine for what it sends."""

from surecall.demo.agent import Demo, demo_agent
from surecall.demo.receivers import Received

__all__ = ["Demo", "Received", "demo_agent"]
