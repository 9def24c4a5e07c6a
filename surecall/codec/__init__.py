"""Encoding what Surecall puts in Temporal, with the payload codec that `SURECALL_CODEC` names."""

from surecall.codec.aes import AESGCMCodec
from surecall.codec.connection import with_codec
from surecall.protocol.errors import UnreadablePayload

__all__ = ["AESGCMCodec", "UnreadablePayload", "with_codec"]
