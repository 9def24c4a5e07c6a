import base64
import os

import pytest

from tests.cli.commands import request
from tests.support import unique


@pytest.mark.slow
async def test_commands_work_with_the_codec_and_name_it_when_they_lack_it(place, temporal):
    keys = f"first:{base64.b64encode(os.urandom(32)).decode()}"
    place.environment |= {"SURECALL_CODEC": "surecall.codec:AESGCMCodec", "SURECALL_CODEC_KEYS": keys}
    without, private = {"SURECALL_CODEC": None, "SURECALL_CODEC_KEYS": None}, unique("private")
    await place.serve()
    watcher = place.start("run", place.name, request(("pay", {"account": private})), "--id", place.name)
    call_id = (await watcher.shows(r"surecall approve (\w+)"))[1]
    await place.start("approve", call_id, **without).refused("SURECALL_CODEC")
    await place.start("cancel", place.name, **without).refused("SURECALL_CODEC")
    await place.run("approve", call_id, "--reason", private)
    await watcher.ended()
    assert place.effects() == [f"pay {private} 1"]
    assert "verified." in (await place.run("audit", place.name, "--verify")).out
    blind = place.start("audit", place.name, "--verify", **without)
    await blind.shows("SURECALL_CODEC")
    history = await temporal.get_workflow_handle(place.name).fetch_history()
    assert not [event for event in history.events if private.encode() in event.SerializeToString()]
