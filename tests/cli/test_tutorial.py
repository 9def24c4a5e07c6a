"""The tutorial's last step, with its own files and commands. tests/test_docs.py runs the steps before it."""

import os
import re
import shlex
import signal
import socket
from pathlib import Path

import httpx
import pytest

from tests.standins.providers import Call, Provider, Says
from tests.support import eventually

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")


@pytest.mark.slow
async def test_a_refund_waits_through_a_restart_and_finance_approves_it_in_the_console(place):
    for name, text in re.findall(r'```python title="(.*?)"\n(.*?)```', TUTORIAL, re.DOTALL):
        (place.folder / name).write_text(text, encoding="utf-8")
    serve, ask = (shlex.split(line) for line in re.findall(r"^surecall (.*)", TUTORIAL, re.MULTILINE))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    with Provider(Says(calls=[Call("refund", {"order_id": "ORD9", "amount": 900})]), "It is refunded.") as model:

        async def start_dev():
            settings = {**model.environment, "TEMPORAL_ADDRESS": None, "LOGNAME": "developer"}
            dev = place.start(*serve, "--port", str(port), "--ui-port", "0", **settings)
            return dev, (await dev.shows(r"Console: +(\S+)\n"))[1]

        dev, _ = await start_dev()
        customer = place.start(*ask, terminal=True, TEMPORAL_ADDRESS=f"127.0.0.1:{port}", LOGNAME="developer")
        await customer.shows("amount = 900.*y/n")
        customer.type("y\n")
        await customer.shows("approve, by li")

        os.kill(dev.pid, signal.SIGINT)
        assert "paid" not in (await dev.ended()).out
        dev, link = await start_dev()

        async with httpx.AsyncClient(trust_env=False, follow_redirects=True, timeout=60) as browser:
            console = (await browser.get(link)).url

            async def inbox():
                return (await browser.get(console.join("/api/inbox"))).json()["calls"]

            (call,) = await eventually(inbox)
            approval = {"verdict": "approve", "digest": call["digest"]}
            origin = {"Origin": f"http://{console.netloc.decode()}"}
            sent = await browser.post(console.join(f"/calls/{call['call_id']}"), data=approval, headers=origin)
            assert sent.is_success

        assert "It is refunded." in (await customer.ended()).out
        os.kill(dev.pid, signal.SIGINT)
        assert (await dev.ended()).out.count("paid 900 for ORD9") == 1
