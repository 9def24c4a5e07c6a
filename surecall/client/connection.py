"""Reaching Temporal, as `TEMPORAL_ADDRESS`, its kin and Temporal's own config file say."""

import asyncio
from typing import Any

from temporalio.client import Client
from temporalio.envconfig import ClientConfig, ClientConnectConfig

from surecall._utils.settings import Settings
from surecall.protocol.errors import SurecallError

CONNECT_SECONDS = 10
_CURE = "start one with `surecall dev`, or set TEMPORAL_ADDRESS to one that runs"


def configured() -> ClientConnectConfig:
    try:
        return ClientConfig.load_client_connect_config()
    except (RuntimeError, ValueError, OSError) as error:
        raise SurecallError(f"Temporal's settings cannot be read ({error}): mend the TEMPORAL_* variables") from None


def local_address() -> str:
    return f"127.0.0.1:{Settings().dev_port}"


async def reach(target_host: str = "", **options: Any) -> Client:
    """The arguments are those of Temporal's `Client.connect`. With no address, it is the local dev server's."""
    address = target_host or local_address()
    try:
        return await asyncio.wait_for(Client.connect(address, **options), CONNECT_SECONDS)
    except TimeoutError:
        raise SurecallError(f"no Temporal server answered at {address} within {CONNECT_SECONDS} s: {_CURE}") from None
    except (RuntimeError, ValueError) as error:
        cause = "connection refused" if "ConnectionRefused" in str(error) else str(error)[:300]
        raise SurecallError(f"no Temporal server answers at {address} ({cause}): {_CURE}") from None
