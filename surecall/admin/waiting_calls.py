"""The calls that have yet to start, and whether a release can run them."""

from collections.abc import Collection

from sqlalchemy import Connection

from surecall.admin.past_calls import MOST_RUNS, PastCall, past_calls
from surecall.core.releases import Description, Lineage
from surecall.store import runs, tables
from surecall.store.runs import StoredRun
from surecall.tools.schema.fitting import misfit


def waiting_calls(connection: Connection, agents: Collection[str]) -> list[tuple[StoredRun, PastCall]]:
    """Each with its top-level run, oldest first. The inbox would lack those that are approved and held up."""
    asking = tables.recipients.select().with_only_columns(tables.recipients.c.run_id)
    members = tables.runs.alias()
    which = (members.c.status == "open", members.c.agent.in_(agents), members.c.id.in_(asking))
    roots = members.select().with_only_columns(members.c.root_id).where(*which)
    return [
        (root, call)
        for root in reversed(runs.latest(connection, MOST_RUNS, tables.runs.c.id.in_(roots)))
        for call in past_calls(connection, root)
        if call.awaits_start and call.agent in agents
    ]


def why_unfit(call: PastCall, description: Description, lineage: Lineage) -> str:
    """Empty if that release has its tool, and takes its arguments."""
    if (name := lineage.resolve(call.tool, description.by_name)) is None:
        return f"there is no tool {call.tool}"
    return str(misfit(call.shown, description.by_name[name].parameters) or "")
