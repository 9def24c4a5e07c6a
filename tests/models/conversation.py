"""Requests for the tests of the adapters."""

import base64
import json
from dataclasses import asdict

import pytest

from surecall import Attachment
from surecall.models import AssistantMessage, ModelError, ModelRequest, ToolCall, ToolMessage, ToolSchema, UserMessage

PAY = ToolSchema("pay", "Pay someone.", {"type": "object", "properties": {"amount": {"type": "number"}}})
CLOCK = ToolSchema("clock", "Tell the time.", {})
CUT_ARGUMENTS = '{"to":"acme","amount":12'


class Pieces(list):
    def __bool__(self):
        return True

    async def __call__(self, piece):
        self.append(piece)


def ask(*later_messages, tools=(PAY, CLOCK), streamed=False, **options):
    messages = [UserMessage("付款"), *later_messages]
    return ModelRequest("Be careful.", messages, tools, on_text=Pieces() if streamed else None, **options)


def answered(message):
    """The message as it comes back from a store, and a result for each of its calls."""
    stored = json.loads(json.dumps(asdict(message)))
    calls = tuple(ToolCall(**call) for call in stored["calls"])
    results = [ToolMessage(call.id, call.name, f"result of {call.arguments}") for call in calls]
    return [AssistantMessage(stored["text"], calls, stored["extra"]), *results]


async def failure_of(model, request=None):
    with pytest.raises(ModelError) as caught:
        await model.complete(request or ask())
    return caught.value


PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
IMAGE = Attachment(media_type="image/png", data=PNG)
