import pytest

from tests.codec.keys import NEW


@pytest.fixture
def encrypting(monkeypatch):
    """Sets the codec for the clients and workers that are made from now on; with no keys, takes it away."""

    def switch(keys=NEW):
        monkeypatch.setenv("SURECALL_CODEC", "surecall.codec:AESGCMCodec" if keys else "")
        monkeypatch.setenv("SURECALL_CODEC_KEYS", keys or "")

    switch()
    return switch
