"""The ready codec: AES-256-GCM, with an id on each key so that keys can be rotated."""

import base64
import os
import re
from collections.abc import Mapping, Sequence

from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from surecall._utils.extras import needs_extra
from surecall.protocol.errors import SurecallError

KEYS_SETTING = "SURECALL_CODEC_KEYS"

_ENCODING = b"binary/encrypted"
_KEY_ID = "encryption-key-id"
_KEY_BYTES = 32
_NONCE_BYTES = 12
_ENTRY = re.compile(r"([\w.-]{1,64}):([\w+/-]{43})=?", re.ASCII)
_FORM = "write ID:KEY, with commas between several, and make each key with `openssl rand -base64 32`"


class AESGCMCodec(PayloadCodec):
    """Encrypts with the first of `keys`, and decrypts with any. They default to `SURECALL_CODEC_KEYS`."""

    def __init__(self, keys: Mapping[str, bytes] | None = None) -> None:
        with needs_extra("encryption", "AESGCMCodec"):
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        keys = _keys_from_setting() if keys is None else keys
        if not keys or any(len(key) != _KEY_BYTES for key in keys.values()):
            raise SurecallError(f"AESGCMCodec needs one or more keys of {_KEY_BYTES} bytes each")
        self._ciphers = {name.encode(): AESGCM(key) for name, key in keys.items()}
        self._current = next(iter(self._ciphers))

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._encrypt(payload) for payload in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        """What was stored before encryption was switched on is passed through."""
        return [self._decrypt(each) if each.metadata.get("encoding") == _ENCODING else each for each in payloads]

    def _encrypt(self, payload: Payload) -> Payload:
        nonce = os.urandom(_NONCE_BYTES)
        encrypted = self._ciphers[self._current].encrypt(nonce, payload.SerializeToString(), None)
        return Payload(metadata={"encoding": _ENCODING, _KEY_ID: self._current}, data=nonce + encrypted)

    def _decrypt(self, payload: Payload) -> Payload:
        from cryptography.exceptions import InvalidTag

        key_id, data = payload.metadata.get(_KEY_ID, b""), payload.data
        name = ascii(key_id[:64].decode(errors="replace"))
        if key_id not in self._ciphers:
            raise SurecallError(f"the key {name} is missing: add it to {KEYS_SETTING}")
        try:
            return Payload.FromString(self._ciphers[key_id].decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None))
        except (InvalidTag, ValueError):
            raise SurecallError(f"the key {name} in {KEYS_SETTING} is wrong, or the data was changed") from None


def _keys_from_setting() -> dict[str, bytes]:
    """Parses the keys. Its errors never quote the setting, which is secret."""
    keys: dict[str, bytes] = {}
    entries = re.findall(r"[^,;\s]+", re.sub(r"\s*:\s*", ":", os.environ.get(KEYS_SETTING, "")))
    for place, entry in enumerate(entries, 1):
        if not (found := _ENTRY.fullmatch(entry)):
            raise SurecallError(f"entry {place} of {KEYS_SETTING} is not an id and 32 bytes in Base64: {_FORM}")
        if found[1] in keys:
            raise SurecallError(f"{KEYS_SETTING} has the id {found[1]} twice: give each key an id of its own")
        keys[found[1]] = base64.urlsafe_b64decode(f"{found[2]}=")
    if not keys:
        raise SurecallError(f"{KEYS_SETTING} is not set: {_FORM}")
    return keys
