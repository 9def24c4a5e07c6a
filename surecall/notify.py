"""The public name of `surecall.toolkit.notifiers`."""

from surecall.toolkit.notifiers import *  # noqa: F403
from surecall.toolkit.notifiers import __all__ as __all__
