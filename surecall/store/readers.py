"""Who may read a run."""

from sqlalchemy import Connection

from surecall._utils.text import fold
from surecall.store import inbox, recipients
from surecall.store.accounts import Person
from surecall.store.runs import StoredRun

AUDITOR = "auditor"


def is_auditor(person: Person) -> bool:
    return any(fold(role) in (AUDITOR, recipients.ADMIN) for role in person.roles)


def may_read(connection: Connection, person: Person, run: StoredRun) -> bool:
    """Whether a person may read a run of a tenant that they can see. A run and its child agents count as one."""
    return (
        is_auditor(person) or person.is_user(run.user, run.tenant) or inbox.was_asked(connection, person, run.root_id)
    )
