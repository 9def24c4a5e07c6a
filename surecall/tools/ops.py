"""The public name of `surecall.toolkit`. It is the same module, and `ops.pyi` tells type checkers so."""

import sys
from importlib import import_module

sys.modules[__name__] = import_module("surecall.toolkit")
