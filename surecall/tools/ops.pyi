from surecall.toolkit import *  # noqa: F403
