"""Workflow code: deterministic, with no I/O. `call_tool` is for a service's own workflows."""

from surecall.workflows.from_workflow import call_tool

__all__ = ["call_tool"]
