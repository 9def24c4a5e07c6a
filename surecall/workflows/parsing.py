"""Reading what a client sent. Whatever it is, the workflow task must not fail."""

from collections.abc import Sequence
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from surecall._utils.text import clip, loads_exactly, size
from surecall.earlier_releases import Changes, unpack
from surecall.protocol.errors import BAD_REQUEST, UNENCRYPTED
from surecall.protocol.limits import MAX_NESTING, MAX_REQUEST_BYTES, too_deep
from surecall.protocol.packing import CAME_UNENCODED, readable_data
from surecall.protocol.payloads import explain
from surecall.workflows.state import Checkpoint, RunState

M = TypeVar("M", bound=BaseModel)

# The default of a missing argument. Only a plain RawValue annotation keeps the SDK from decoding one.
NOTHING = RawValue(Payload())


class Malformed(Exception):
    pass


def checkpoint_in(request: RawValue) -> RunState | None:
    """Returns the state that continue-as-new or a parent passed on, or None if the input is a client's request."""
    try:
        value = from_json(request.payload.data)
    except ValueError:
        return None
    is_checkpoint = isinstance(value, dict) and value.keys() == {"carried"}
    return unpack(Checkpoint, request).carried if is_checkpoint else None


def parse(kind: type[M], payloads: Sequence[RawValue]) -> M:
    if len(payloads) != 1 or payloads[0] is NOTHING:
        raise Malformed("send exactly one JSON object")
    data = readable_data(payloads[0].payload)
    try:
        value = from_json(data, allow_inf_nan=False)
    except ValueError as error:
        raise Malformed(f"it is not JSON ({error})") from None
    if not isinstance(value, dict):
        raise Malformed(
            f"send a JSON object with {', '.join(n for n, f in kind.model_fields.items() if f.is_required())}"
        )
    if any(map(too_deep, value.values())):
        raise Malformed(f"it is nested more than {MAX_NESTING} levels deep")
    if len(data) > MAX_REQUEST_BYTES and size(value) > MAX_REQUEST_BYTES:  # a client's escapes do not count
        raise Malformed("it is larger than the limit of 1 MB")
    try:
        return kind.model_validate(loads_exactly(data))
    except ValidationError as error:
        raise Malformed(clip(explain(error), 1000)) from None


def parse_request(kind: type[M], request: RawValue) -> M:
    """Fails the workflow for a request that is malformed."""
    try:
        return parse(kind, [request])
    except Malformed as error:
        raise ApplicationError(f"the request is refused: {error}", type=BAD_REQUEST, non_retryable=True) from None


def refuse_unencrypted(request: RawValue, changes: Changes) -> None:
    """A run that began before its workers had the codec goes on."""
    if CAME_UNENCODED in request.payload.metadata and changes.apply("requests-must-be-encrypted"):
        message = (
            "the request is refused: the workers encrypt their runs, and its client sent it in the clear. "
            "Give that client their SURECALL_CODEC and SURECALL_CODEC_KEYS"
        )
        raise ApplicationError(message, type=UNENCRYPTED, non_retryable=True)
