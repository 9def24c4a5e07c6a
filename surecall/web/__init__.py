"""The HTTP API and AG-UI, for an app with a sign-in of its own. They need Temporal alone, and no database."""

from surecall.web.app import agent_api
from surecall.web.conversations import User

__all__ = ["User", "agent_api"]
