import sys

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from temporalio.api.common.v1 import Payload

from surecall.codec import AESGCMCodec
from surecall.codec.loading import configured_codec
from surecall.protocol.errors import SurecallError
from tests.codec.keys import KEY, NEW, OLD, WRONG, entry

PLAIN = Payload(metadata={"encoding": b"json/plain"}, data='"退款 ORD7"'.encode())


async def test_a_payload_has_the_documented_form_and_a_nonce_of_its_own(encrypting):
    first, second = await AESGCMCodec().encode([PLAIN, PLAIN])
    assert dict(first.metadata) == {"encoding": b"binary/encrypted", "encryption-key-id": b"new"}
    assert Payload.FromString(AESGCM(KEY).decrypt(first.data[:12], first.data[12:], None)) == PLAIN
    assert first.data[:12] != second.data[:12]


async def test_the_first_key_encrypts_and_every_key_decrypts(encrypting):
    encrypting(OLD)
    earlier = await AESGCMCodec().encode([PLAIN])
    encrypting(f"{NEW},{OLD}")
    (later,) = await AESGCMCodec().encode([PLAIN])
    assert later.metadata["encryption-key-id"] == b"new"
    assert await AESGCMCodec().decode([*earlier, later, PLAIN]) == [PLAIN] * 3


@pytest.mark.parametrize(
    ("keys", "length", "said"),
    [(OLD, None, "'new' is missing"), (WRONG, None, "is wrong"), (NEW, -1, "was changed"), (NEW, 3, "was changed")],
)
async def test_what_cannot_be_decrypted_says_why(encrypting, keys, length, said):
    (encrypted,) = await AESGCMCodec().encode([PLAIN])
    encrypted.data = encrypted.data[:length]
    encrypting(keys)
    with pytest.raises(SurecallError, match=said):
        await AESGCMCodec().decode([encrypted])


@pytest.mark.parametrize(
    "keys",
    [f" {NEW}\r\n", f"{NEW}, {OLD},", NEW.replace(":", ": "), NEW.rstrip("=").replace("+", "-").replace("/", "_")],
)
async def test_keys_are_read_as_people_write_them(encrypting, keys):
    encrypting(keys)
    assert await AESGCMCodec().decode(await AESGCMCodec({"new": KEY}).encode([PLAIN])) == [PLAIN]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (" ", "is not set"),
        (NEW.partition(":")[2], "entry 1 "),
        (f"{OLD},{entry('new', KEY[:16])}", "entry 2 "),
        (f"new:{KEY.hex()}", "entry 1 "),
        (f"{NEW},{WRONG}", "twice"),
    ],
)
def test_bad_keys_are_refused_without_being_shown(encrypting, keys, said):
    encrypting(keys)
    with pytest.raises(SurecallError, match=said) as refusal:
        configured_codec()
    assert keys[-20:].strip() not in str(refusal.value) or not keys.strip()


OWN_MODULE = """
from surecall.codec import AESGCMCodec
make = lambda: AESGCMCodec({"own": bytes(32)})
made = make()
"""


@pytest.mark.parametrize("name", ["make", "made"])
async def test_a_codec_is_found_in_the_current_folder(tmp_path, monkeypatch, name):
    (tmp_path / f"codec_{name}.py").write_text(OWN_MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])
    monkeypatch.setenv("SURECALL_CODEC", f"codec_{name}:{name}")
    (encrypted,) = await configured_codec().encode([PLAIN])
    assert encrypted.metadata["encryption-key-id"] == b"own"


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("aes", "write module:name"),
        ("absent:codec", "No module named 'absent'"),
        ("surecall.codec:Absent", "no attribute 'Absent'"),
        ("math:pi", "gives a float"),
    ],
)
def test_a_setting_that_names_no_codec_says_why(monkeypatch, setting, said):
    monkeypatch.setenv("SURECALL_CODEC", setting)
    with pytest.raises(SurecallError, match=said):
        configured_codec()


def test_keys_alone_switch_the_ready_codec_on(monkeypatch):
    monkeypatch.setenv("SURECALL_CODEC_KEYS", OLD)
    assert isinstance(configured_codec(), AESGCMCodec)
