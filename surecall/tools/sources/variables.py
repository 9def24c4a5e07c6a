"""`${NAME}` in a source's settings. Only a worker fills these in, so only a worker needs the secrets."""

import os
import re
from collections.abc import Mapping

from surecall.protocol.errors import SurecallError

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+|/)(?::-([^}]*))?\}|\$\{(?:input|config|command|workspaceFolder):[^}]*\}")


def expand(text: str, others: Mapping[str, str] | None = None) -> str:
    known = others or {}

    def value(found: re.Match[str]) -> str:
        name, default = found.groups()
        if name is None:
            raise SurecallError(f"a worker has nobody to ask for {found[0]}: write ${{VARIABLE}} and set that")
        if name not in os.environ and name not in known and default is None:
            raise SurecallError(f"it uses {found[0]}: set {name} in the environment")
        return os.environ.get(name, "").removesuffix("\r") or known.get(name) or default or ""

    return _VARIABLE.sub(value, text)
