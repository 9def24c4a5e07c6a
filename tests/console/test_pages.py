import re
from pathlib import Path

import pytest

import surecall.console
from surecall.console.language import CHINESE
from surecall.console.visible import visible
from surecall.store import tables, tool_stats
from surecall.testing import call
from tests.console.shop import decide
from tests.support import scripted, unique


async def test_a_run_shows_its_stages_masks_secrets_and_verifies(shop, visitor, store):
    mistakes = [call("refund", order="ORD1", amount=-1)] * 3
    await shop.open([call("orders"), *mistakes], call("refund", order="ORD1", pin="hunter2!"), "Done.")
    run = await shop.client.start("Refund ORD1, my pin is hunter2!", user="ann")
    waiting, li = await shop.listed(run), await visitor("li", "finance", "auditor")
    for path in ("/", "/api/inbox", "/runs", f"/runs/{run.id}", f"/calls/{waiting.call_id}/edit"):
        assert "my pin is ********" in (text := (await li.get(path)).text) and "hunter2" not in text
    assert "not checked against a seal" in (await li.get(f"/runs/{run.id}")).text
    await decide(li, waiting)
    await run.wait()

    page = (await li.get(f"/runs/{run.id}")).text
    for words in ("The audit verifies", "Tools offered: 4 of 4", "order: from the user", "TOOL_ERROR", "Done."):
        assert words in page
    assert re.findall(r'class="failed">\s*<dt>(\w+)', page) == ["Validated"] * 3
    whole = re.search(r'href="(/results/[^"]+)"', page)[1]
    assert "ORD499" in (await li.get(whole)).text
    assert (await (await visitor("bob")).get(whole)).status_code == 404

    assert (await li.get("/tools")).text.count("Check its description") == 1
    worst, _ = await store.read(tool_stats.since, 0)
    assert (worst.tool, worst.groups) == ("refund", {"mistake": 3, "ok": 1})

    await store.write(lambda connection: connection.execute(tables.journal.update().values(words="[]")))
    assert "The audit does not verify" in (await li.get(f"/runs/{run.id}")).text


async def test_a_child_agents_call_opens_its_whole_family(shop, serve, visitor, temporal):
    child = shop.agent(call("refund", order="ORD1", memo="x" * 5000 + "the end"))
    helper = child.as_tool("Handles refunds.", name="refunds")
    front = await serve(scripted([helper], call("refunds", request="Refund ORD1")))
    run = await front.start("Refund ORD1", id=f"{unique()}/a b", user="ann")
    waiting, li = await shop.listed(run), await visitor("li", "finance")
    inbox, own_page = (await li.get("/")).text, (await li.get(f"/calls/{waiting.call_id}")).text
    assert "Review in full" in inbox and ">Approve<" not in inbox and "checkbox" not in inbox
    assert "the end" in own_page and 'value="approve"' in own_page

    assert "Ended in Temporal" not in (await li.get("/runs")).text
    await temporal.get_workflow_handle(run.id).terminate()
    assert "Ended in Temporal" in (await li.get("/runs")).text
    page = (await li.get(f"/runs/{run.id}")).text
    assert f'href="/runs/{waiting.run_id}"' in page and "Ended in Temporal" in page


def test_every_sentence_of_the_pages_is_in_chinese():
    templates = Path(surecall.console.__file__).with_name("templates").iterdir()
    sentences = {found for each in templates for found in re.findall(r'_\("([^"]+)"', each.read_text("utf-8"))}
    assert len(sentences) > 100 and not sentences - CHINESE.keys()
    for english, chinese in (CHINESE).items():
        assert set(re.findall(r"{\w+}", english)) == set(re.findall(r"{\w+}", chinese))


@pytest.mark.parametrize("character", "\0\r\x1b\xa0\xad\u200d\u2028\u2066\u3164\ufe0f\ufeff\U000e0041")
def test_an_unseen_character_gets_a_label(character):
    assert visible(f"<é中{character}\r\n") == f'&lt;é中<mark class="unseen">U+{ord(character):04X}</mark>\r\n'


@pytest.mark.parametrize("text", ["❤️", "👩🏽‍💻 👨‍👩‍👧", "1️⃣", "🏳️‍🌈", "می‌خواهم"])
def test_an_emoji_or_a_joining_script_is_shown_as_it_is(text):
    assert visible(text) == text
    assert visible(f"{text}\ufe0f\ufe0f\u200d").count("<mark") == 2
