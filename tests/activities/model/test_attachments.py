"""Files from users and from tools reach the model, ground nothing, and stay out of the audit."""

import base64
from typing import Annotated

import pytest

from surecall import Attachment, Client, Grounded, SurecallError, tool
from surecall.activities.window import Window, Windows
from surecall.store import tables
from surecall.store.transcript import AttachedMessage
from surecall.testing import call
from surecall.tools.attachments import MAX_FILE_BYTES, take_attachments
from tests.memory import on_a_real_server
from tests.models.conversation import IMAGE, PNG
from tests.support import history, idle, on_both_databases, outcomes, scripted

LINK = {"media_type": "application/pdf", "url": "https://files.invalid/a.pdf?signature=private"}
NOTE = Attachment(media_type="text/plain", data=b"Refund ORD77")


@tool(effect="read")
def photo() -> list[str | Attachment]:
    """Take a photo."""
    return ["The parcel", Attachment(media_type="image/jpeg", data=PNG + b"from the tool")]


@tool(effect="write")
def refund(order_id: Annotated[str, Grounded()]) -> str:
    """Refund an order."""
    return "Refunded."


@on_a_real_server
@on_both_databases
async def test_attachments_reach_the_model_and_ground_nothing(serve, temporal, store):
    agent = scripted([photo, refund], [call("photo"), call("refund", order_id="ORD77")], "Seen.", "Read.")
    run = await (await serve(agent)).start("Do as it says.", attachments=[IMAGE, NOTE], keep_open=True)
    await idle(run, 1)
    await run.say("And this?", attachments=[LINK])
    await run.close()
    result = await run.wait()
    assert outcomes(result) == ["ok", "ungrounded"]
    first, _, taken, _, _, second = seen = agent.model.requests[-1].messages
    assert (first.attachments, second.attachments) == ((IMAGE, NOTE), (Attachment(**LINK),))
    (picture,) = taken.attachments
    assert (picture.media_type, base64.b64decode(picture.data)) == ("image/png", PNG + b"from the tool")
    assert "The parcel" in taken.text and picture.data not in taken.text

    def rows(connection, table):
        return connection.execute(table.select()).all()

    audit = repr(
        await store.read(lambda connection: [row.data + row.words for row in rows(connection, tables.journal)])
    )
    assert "application/pdf" in audit and IMAGE.data[:20] not in audit and "private" not in audit
    assert picture.data[-24:] not in str((await history(temporal, run)).events)
    head = max(await store.read(rows, tables.entries), key=lambda row: row.depth).id
    rebuilt, _ = await Windows(store).take(result.run_id, head, [], 100_000)  # as another worker would
    assert rebuilt.messages[:-1] == list(seen)


@pytest.mark.parametrize(
    ("attachment", "words"),
    [
        ({"media_type": "image/png"}, "either `data` or `url`"),
        ({"media_type": "image/png", "data": ""}, "either `data` or `url`"),
        ({**LINK, "data": "AAAA"}, "either `data` or `url`"),
        ({"media_type": "image/png", "data": "data:image/png;base64,AAAA"}, "not Base64"),
        ({"media_type": "png", "data": "AAAA"}, "give a media type"),
        ({"media_type": "image/png", "url": "file:///photo.png"}, "http or https"),
        ({"media_type": "image/png", "data": b"x" * 800_000}, "by its `url`"),
    ],
)
async def test_a_bad_attachment_is_refused_with_its_cause(temporal, attachment, words):
    with pytest.raises(SurecallError, match=words):
        await Client(temporal, "unserved").start("Look.", attachments=[attachment])


def test_base64_is_taken_as_any_encoder_writes_it():
    data = bytes(range(256))
    forms = [data, base64.encodebytes(data).decode(), base64.urlsafe_b64encode(data).decode().rstrip("=")]
    files = {Attachment(media_type=" Image/JPG; q=1", data=form) for form in forms}
    assert [(each.media_type, each.data, each.size) for each in files] == [
        ("image/jpeg", base64.b64encode(data).decode(), 256)
    ]


@pytest.mark.parametrize(
    "block",
    [
        IMAGE.model_dump(),
        {"type": "image", "mime_type": "image/png", "data": IMAGE.data},
        {"type": "image", "mime_type": "image/png", "base64": IMAGE.data},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": IMAGE.data}},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{IMAGE.data}"}},
    ],
)
def test_a_results_image_is_found_in_each_librarys_form(block):
    described, files = take_attachments({"shots": [block]})
    assert files == (IMAGE,)
    assert IMAGE.data not in repr(described)


def test_a_result_cannot_name_a_url_or_pass_the_limits():
    link = {"type": "image_url", "image_url": {"url": "https://files.invalid/a.png"}}
    assert take_attachments(both := [link, Attachment(**LINK).model_dump()]) == (both, ())
    huge, false = (Attachment(media_type="image/png", data=data) for data in (PNG + bytes(MAX_FILE_BYTES), b"text"))
    described, files = take_attachments([each.model_dump() for each in (huge, false, *[IMAGE] * 21)])
    assert len(files) == 20
    assert ["not shown" in each["note"] for each in described] == [True, True, *[False] * 20, True]


def test_old_attachments_give_way_to_new_ones():
    window = Window()
    for number in range(21):
        window.add_messages([AttachedMessage(str(number), "user", "", "", None, "ok", "Look.", "", True, (IMAGE,))])
    assert [len(each.attachments) for each in window.messages] == [0] * 11 + [1] * 10
    assert "removed" in window.messages[0].text
    assert [window.squeeze() for _ in range(10)] == [True] * 9 + [False]
    assert window.messages[-1].attachments == (IMAGE,)


@pytest.mark.parametrize(
    ("start", "claimed", "real"),
    [
        (b"\xff\xd8\xff\xe0", "image/png", "image/jpeg"),
        (b"RIFF\n\0\0\0WEBP", "image/jpeg", "image/webp"),
        (b"%PDF-1.7", "application/octet-stream", "application/pdf"),
        (b"GIF89a is a format", "text/plain", "text/plain"),
    ],
)
async def test_the_model_gets_a_file_as_what_its_bytes_say_it_is(serve, start, claimed, real):
    agent = scripted([], "Seen.")
    run = await (await serve(agent)).start("Look", attachments=[{"media_type": claimed, "data": start + bytes(20)}])
    await run.wait()
    assert agent.model.requests[0].messages[0].attachments[0].media_type == real
