import base64


def entry(name, key):
    return f"{name}:{base64.b64encode(key).decode()}"


KEY = bytes(range(224, 256))
NEW, OLD, WRONG = entry("new", KEY), entry("old", b"o" * 32), entry("new", b"w" * 32)
