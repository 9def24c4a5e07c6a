"""The proxy that the environment names for a provider's address."""

import ipaddress
import urllib.request
from contextlib import suppress
from urllib.parse import urlsplit

from surecall.protocol.errors import SurecallError

_SCHEMES = ("http", "https", "socks5", "socks5h")


def proxy_for(url: str) -> str | None:
    """The HTTP client's own reading fails on `socks://`, which desktops set, and on networks in `NO_PROXY`."""
    target, proxies = urlsplit(url), urllib.request.getproxies()
    kind = target.scheme if target.scheme in proxies else "all"
    if kind not in proxies or _is_exempt(target.hostname or "", target.port, proxies.get("no", "")):
        return None
    scheme, _, address = proxies[kind].strip().rpartition("://")
    scheme = {"": "http", "socks": "socks5"}.get(scheme.lower(), scheme.lower())
    with suppress(ValueError):
        parts = urlsplit(proxy := f"{scheme}://{address}")
        if scheme in _SCHEMES and parts.hostname and parts.port != 0:
            return proxy
    raise SurecallError(
        f"{kind.upper()}_PROXY is not a proxy that can be used. Give an http, https or socks5 URL, "
        f"or add {target.hostname} to NO_PROXY."
    )


def _is_exempt(host: str, port: int | None, no_proxy: str) -> bool:
    for entry in no_proxy.replace(",", " ").split():
        with suppress(ValueError):
            if entry == "*" or ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False):
                return True
        if urllib.request.proxy_bypass_environment(f"{host}:{port or 0}", {"no": entry.lstrip("*")}):  # type: ignore[attr-defined]
            return True
    return bool(urllib.request.proxy_bypass(host))  # the system's own list, on macOS and Windows
