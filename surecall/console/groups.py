"""Turning the groups that a provider or a proxy names into roles and a tenant."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from surecall.store import accounts

NO_TENANT = "Your groups do not place you in exactly one tenant. Tell whoever runs Surecall."

_ALL_TENANTS = "*"
_FORM = 'write GROUP=ROLE or GROUP=ROLE@TENANT, with commas between them, or JSON such as {"GROUP": ["ROLE"]}'


class Grant(NamedTuple):
    role: str  # empty for a group that only says whose tenant its members are in
    tenant: str | None


Grants = Mapping[str, list[Grant]]  # by group


def parse(setting: str) -> dict[str, list[Grant]]:
    grants: dict[str, list[Grant]] = {}
    for group, given in _pairs(setting.removeprefix("\ufeff")):
        if not (group.strip() and isinstance(given, str) and given.strip(" @")) or "=" in given:
            raise ValueError(_FORM)
        role, _, tenant = (part.strip() for part in given.partition("@"))
        grants.setdefault(group.strip(), []).append(Grant(role, tenant or None))
    return grants


def _pairs(setting: str) -> list[tuple[str, Any]]:
    if not setting.startswith("{"):
        return [entry.partition("=")[::2] for entry in re.split("[,;，；\r\n]", setting) if entry.strip()]
    try:
        entries = json.loads(setting, object_pairs_hook=list)
    except ValueError:
        raise ValueError(_FORM) from None
    return [(group, each) for group, given in entries for each in (given if isinstance(given, list) else [given])]


def tenant_of(grants: Grants, groups: Collection[str]) -> str | None:
    """Returns None where that cannot be told: the groups give several, or there are several and they give none."""
    found = {grant.tenant or "" for group in groups for grant in grants.get(group, ())}
    if not found and not any(grant.tenant for each in grants.values() for grant in each):
        return ""
    return found.pop() if len(found) == 1 else None


def roles_of(grants: Grants, groups: Collection[str], tenant: str) -> list[str]:
    given = (grant for group in groups for grant in grants.get(group, ()))
    return list(dict.fromkeys(grant.role for grant in given if grant.role and grant.tenant in (None, tenant)))


def person(grants: Grants, name: str, groups: Collection[str], tenant: str) -> accounts.Person:
    is_staff = tenant == _ALL_TENANTS
    return accounts.person(name, roles_of(grants, groups, tenant), "" if is_staff else tenant, is_staff)
