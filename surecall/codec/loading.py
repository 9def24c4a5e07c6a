"""Finding the codec that `SURECALL_CODEC` names."""

import functools
import os
import pkgutil
import sys

from temporalio.converter import PayloadCodec

from surecall.codec.aes import KEYS_SETTING
from surecall.protocol.errors import SurecallError

READY_CODEC = "surecall.codec:AESGCMCodec"


def configured_codec() -> PayloadCodec | None:
    return _load(os.environ.get("SURECALL_CODEC", "").strip(), os.environ.get(KEYS_SETTING, ""))


@functools.lru_cache(maxsize=1)  # making a codec may ask a key service
def _load(setting: str, keys: str) -> PayloadCodec | None:
    if not setting:
        return _load(READY_CODEC, keys) if keys.strip() else None
    if ":" not in setting:
        raise SurecallError(f"SURECALL_CODEC does not name a codec: write module:name, such as {READY_CODEC}")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # where the commands find an agent, too
    try:
        found = pkgutil.resolve_name(setting.replace(".py:", ":"))
        codec = found() if callable(found) and not isinstance(found, PayloadCodec) else found
    except SurecallError:
        raise
    except Exception as error:
        raise SurecallError(f"SURECALL_CODEC={setting} cannot be loaded ({type(error).__name__}: {error})") from error
    if not isinstance(codec, PayloadCodec):
        raise SurecallError(
            f"SURECALL_CODEC={setting} gives a {type(codec).__name__}: "
            "name a temporalio.converter.PayloadCodec, its class, or a function that returns one"
        )
    return codec
