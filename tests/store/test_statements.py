"""A statement that goes straight to the driver must mean what it means to SQLAlchemy."""

import pytest
from sqlalchemy import bindparam, select
from sqlalchemy.exc import IntegrityError

from surecall.store.statements import Statement
from surecall.store.tables import freed_keys
from surecall.store.tenants import TenantStore
from tests.support import on_both_databases

INSERT = Statement(freed_keys.insert())
BY = Statement(select(freed_keys.c.name).where(freed_keys.c.operator.in_(bindparam("who", expanding=True))))


def freeing(name, operator="li", tenant=""):
    return {"name": name, "at": 1, "call_id": "c", "operator": operator, "reason": "hunter2", "tenant": tenant}


@on_both_databases
async def test_values_and_the_items_of_a_list_are_encoded_as_their_columns_say(store):
    assert await store.write(INSERT.change, freeing("a", "l\0i"), freeing("b", "'%s :who"), freeing("c")) == 3
    for who, names in ((["l\0i"], ["a"]), (["'%s :who", "li"], ["b", "c"]), ([], [])):
        assert sorted(row.name for row in await store.read(BY.rows, who=who)) == names


async def test_it_is_held_to_a_tenant(store):
    await store.write(INSERT.change, freeing("a"), freeing("b", tenant="acme"))
    acme = TenantStore(store, "acme")
    assert await acme.read(BY.rows, who=["li"]) == [("b",)]
    assert await acme.write(Statement(freed_keys.delete()).change, {}) == 1


@on_both_databases
async def test_an_error_is_sqlalchemys_and_shows_no_values(store):
    with pytest.raises(IntegrityError) as raised:
        await store.write(INSERT.change, freeing("a"), freeing("a"))
    assert "hunter2" not in str(raised.value)
