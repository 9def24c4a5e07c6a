"""The public name of `surecall.protocol.payloads`."""

from surecall.protocol.payloads import *  # noqa: F403
