import pytest

from surecall import Approval, DeclarationError, ToolError, notify, tool
from surecall.testing import call
from surecall.toolkit.webhook import Webhook
from tests.standins.webhook import SECRET, receiver
from tests.support import eventually, scripted, waiting
from tests.toolkit.test_notifiers import waiting as a_call


def test_the_signature_is_that_of_the_specifications_example():
    signer = Webhook("https://shop.example", "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
    headers = signer.headers("msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}')
    assert headers["webhook-signature"] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


@pytest.mark.slow
async def test_a_receiver_hears_of_the_wait_its_reminder_and_the_end_but_of_no_argument(serve):
    @tool(effect="dangerous", approval=Approval(approvers=["finance"], remind=1))
    def refund(card: str) -> str:
        """Refund."""
        return "paid to 4111"

    with receiver() as (url, received):
        hook = notify.webhook(url, SECRET, tenant="acme")
        agent = scripted([refund], call("refund", card="4111-4111"), "Paid to 4111-4111.", notify=[hook], on_end=[hook])
        run = await (await serve(agent)).start("Refund 4111-4111", user="<!channel>", tenant="acme")
        item = await waiting(run)
        await eventually(lambda: len(received) > 1)
        await run.decide(item.call_id, "approve", by="wang", roles=["finance"])
        await run.wait()
        ended = await eventually(lambda: [event for _, event in received if event["type"] == "run.ended"])

    first, reminder = (event for _, event in received[:2])
    assert first["data"].items() >= {"call_id": item.call_id, "user": "<!channel>", "notice": "new"}.items()
    assert "<" not in first["text"] and first["text"].endswith(f"/calls/{item.call_id}")
    assert reminder["text"].startswith("Reminder: Surecall: refund needs approval")
    assert ended[0]["data"].items() >= {"status": "completed", "tenant": "acme", "writes": 1}.items()
    assert len(dict(received)) == len(received) and "4111-4111" not in str(received)


@pytest.mark.parametrize(("status", "retryable"), [(503, True), (429, True), (404, False), (302, False)])
async def test_a_failed_delivery_names_no_credential_and_its_retry_has_the_same_id(status, retryable):
    with receiver(status) as (url, received):
        post = notify.webhook(url, SECRET, tenant="acme")
        await post(a_call("other"))
        with pytest.raises(ToolError, match=f"^The webhook answered HTTP {status}.$") as raised:
            await post(a_call("acme"))
        await post(a_call("acme"))
    assert raised.value.retryable == retryable
    assert len(received) == 2 and received[0] == received[1]


@pytest.mark.parametrize(("url", "secret"), [("shop.example", SECRET), ("https://shop.example", "hunter2 hunter2")])
def test_a_url_or_a_secret_that_cannot_work_is_refused_at_once(url, secret):
    with pytest.raises(DeclarationError) as raised:
        notify.webhook(url, secret)
    assert secret not in str(raised.value)
