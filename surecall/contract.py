"""The public name of `surecall.protocol.payloads` and `surecall.protocol.sessions`."""

from surecall.protocol.payloads import *  # noqa: F403
from surecall.protocol.sessions import *  # noqa: F403
