"""The messages that can ground a value."""

from sqlalchemy import Connection, select

from surecall.store import result_parts
from surecall.store.tables import artifacts, messages


def trusted_ids(connection: Connection, root_id: str) -> list[str]:
    """Lists the user's messages and then the trusted results of a run and its child agents, each from the newest
    back.
    """
    query = select(messages.c.id).where(messages.c.root_id == root_id, messages.c.trusted)
    return list(connection.execute(query.order_by(messages.c.role.desc(), messages.c.at.desc())).scalars())


def cut_ones(connection: Connection, ids: list[str]) -> set[str]:
    """The results of which the model was shown only a part."""
    return set(connection.execute(select(artifacts.c.id).where(artifacts.c.id.in_(ids))).scalars())


def whole_result(connection: Connection, handle: str) -> bytes:
    """A result that was not cut is whole in its message."""
    body = result_parts.whole(connection, None, handle)
    return body or connection.execute(select(messages.c.text).where(messages.c.id == handle)).scalar_one().encode()
