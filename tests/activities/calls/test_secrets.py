from dataclasses import replace

from pydantic import BaseModel, Field, SecretStr

from surecall import Approval, ToolError, tool
from surecall.models import AssistantMessage, Reply
from surecall.store import audit, pending, runs, transcript
from surecall.testing import call
from tests.memory import on_a_real_server
from tests.support import eventually, history, outcomes, scripted, waiting

SECRET = 'hunter2"密'


class Login(BaseModel):
    name: str = Field(min_length=2)
    password: SecretStr


@on_a_real_server
async def test_a_secret_reaches_its_tool_and_nothing_that_surecall_emits(serve, store, temporal, caplog):
    got = []

    @tool(effect="dangerous", approval=Approval(approvers=["it"], quorum=2))
    def sign_in(login: Login) -> dict:
        """Sign in."""
        got.append((login.name, login.password.get_secret_value()))
        if len(got) == 1:
            raise ToolError(f"try {got[0][1]} again", retryable=True)
        return {"echo": f"welcome, {got[0][1]}"}

    @tool(effect="read")
    def note(text: str) -> str:
        """Take a note."""
        return text

    good = call("sign_in", login={"name": "li", "password": SECRET})
    mistakes = (
        replace(good, arguments=good.arguments[:-1]),
        replace(good, name="sign in"),
        call("sign_in", login={"name": "x", "password": SECRET}),
        call("sign_in", login={"name": "li", "pasword": SECRET}),
        call("sign_in", password=SECRET),
    )
    agent = scripted(
        [sign_in, note],
        Reply(AssistantMessage(f"Using {SECRET}", mistakes)),
        good,
        call("note", text=SECRET),
        f"It is {SECRET}",
    )
    run = await (await serve(agent)).start("sign in")
    item = await waiting(run)
    assert item.arguments == {"login": {"name": "li", "password": "********"}}
    await run.decide(
        item.call_id, "approve", by="ann", roles=["it"], arguments={"login": {**item.arguments["login"], "name": "wu"}}
    )
    emitted = [await run.status(), await store.read(pending.oldest, 10)]
    await run.decide(item.call_id, "approve", by="bob", roles=["it"], digest=(await waiting(run)).digest)
    result = await run.wait()
    assert (outcomes(result)[-2:], got) == (["ok", "ok"], [("wu", SECRET)] * 2)
    emitted += [result, await store.read(audit.records, result.run_id), caplog.text]
    emitted += [event.SerializeToString() for event in (await history(temporal, run)).events]
    assert [each for each in emitted if "hunter2" in repr(each)] == []


async def test_a_secret_that_the_user_typed_is_masked_once_it_is_known(serve, store):
    @tool(effect="dangerous")
    def unlock(pin: SecretStr) -> None:
        """Unlock."""

    run = await (await serve(scripted([unlock], call("unlock", pin="86x42"), "ok"))).start("my pin is 86x42")
    call_id = (await waiting(run)).call_id
    listed = await eventually(lambda: store.read(pending.get, call_id))
    shown = [listed.request, (await store.read(runs.get, listed.run_id)).request]
    assert [*shown, *(await store.read(transcript.requests, listed.run_id)).values()] == ["my pin is ********"] * 3
    assert "86x42" not in repr(
        [each.data for each in await store.read(audit.records, listed.run_id) if each.kind != "asked"]
    )
