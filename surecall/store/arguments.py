"""Reading a call's whole arguments, which are stored if they are large or hold a secret."""

import json

from sqlalchemy import Connection

from surecall import earlier_releases
from surecall.protocol.arguments import Arguments
from surecall.protocol.calls import Call
from surecall.store import transcript
from surecall.store.database import Store
from surecall.store.journal import RunNotFound


def load_arguments(connection: Connection, run_id: str, call: Call) -> Arguments:
    if not call.stored:
        return inline_arguments(call)
    body = transcript.load_artifact(connection, run_id, call.stored)
    if body is None:
        raise RunNotFound(connection, run_id)
    return Arguments(**json.loads(body))


async def fetch_arguments(store: Store, run_id: str, call: Call) -> Arguments:
    """It takes a transaction only for those that are stored."""
    return await store.read(load_arguments, run_id, call) if call.stored else inline_arguments(call)


def shown_arguments(connection: Connection, run_id: str, call: Call) -> Arguments:
    """Only to be shown. A write that was recovered from Temporal has them masked and cut, as its history did."""
    try:
        return load_arguments(connection, run_id, call)
    except RunNotFound:
        return inline_arguments(call)


def inline_arguments(call: Call) -> Arguments:
    if call.first_release is not None:
        return earlier_releases.arguments_of(call)
    return Arguments(input=call.arguments, runs_as=call.runs_as, masked=call.arguments, masked_runs_as=call.runs_as)
