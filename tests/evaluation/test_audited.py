from dataclasses import replace

import pytest

from surecall import SurecallError
from surecall.evaluation.audited import as_yaml, case_of_run
from surecall.testing import ScriptedModel, call
from tests.evaluation import shop
from tests.support import idle, unique, waiting


async def test_an_audited_run_becomes_a_case_that_it_passes(serve, store, play):
    look = [call("find_order", customer="1e3"), call("weather", city="007")]
    password = call("set_password", name="no", password="hunter22")
    invalid, refund = call("refund", amount=5), call("refund", order_id="ORD7", amount=5)
    model = ScriptedModel(look, invalid, refund, "Not refunded.", password, "Set.")
    client = await serve(replace(shop.agent, name=unique(), model=model))
    run = await client.start("退款 5 元", user="ada", roles=["admin"], keep_open=True)
    await run.decide((await waiting(run)).call_id, "reject", by="ada")
    await run.say("Set it to hunter22")
    await idle(run, 2)
    await run.close()

    text = as_yaml(await store.read(case_of_run, run.id, None))
    assert "退款 5 元" in text and "hunter22" not in text
    same, requests = await play(text, look[::-1], "Not refunded.", password, "Set.")
    assert same.whole_case and requests[1].messages[-1].text == '{"order_id":"ORD7"}'
    assert (await play(text, look, refund))[0].forbidden
    with pytest.raises(SurecallError, match="no run nothing"):
        await store.read(case_of_run, "nothing", None)
