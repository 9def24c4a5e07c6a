"""find_user and delete_user."""

from datetime import UTC, datetime
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import Field

from surecall.guards.parameter_guards import Grounded
from surecall.toolkit.section import requests
from surecall.toolkit.shop import MAX_LISTED, ShopDatabase, Table, has_id, is_called, listing, sanitized
from surecall.tools.declaration import Tool, tool
from surecall.tools.options import Approval, Key, Routing, Undo


def user_tools(shop: ShopDatabase) -> list[Tool[..., Any]]:
    @tool(
        effect="read",
        roles=shop.staff_roles,
        max_items=10,
        examples=requests(
            "What is her email address?",
            "Find the user with this name. Who is this customer?",
            "查找用户的邮箱地址和编号",
            "这个人是谁，查一下他的账号信息和联系方式",
        ),
    )
    def find_user(
        # Grounded, or a name planted in some text could be exchanged here for a trusted address.
        name: Annotated[str, "The name as the user wrote it, or an address or a user id.", Grounded()],
    ) -> dict[str, Any]:
        """Find a person's user id and email address. Use when you have only a name."""
        with shop.transaction() as connection:
            users = shop.table(connection, "users")
            query = sa.select(users["id"], users["name"], users["email"]).where(is_called(users, name))
            if users.has("deleted_at"):
                query = query.where(users["deleted_at"].is_(None))
            rows = connection.execute(query.order_by(users["id"]).limit(MAX_LISTED + 1))
            return listing("users", [{"user_id": row[0], "name": sanitized(row[1]), "email": row[2]} for row in rows])

    def deleted_at(connection: sa.Connection, users: Table, user_id: int) -> Any:
        """Returns when a user was deleted, and raises if there is no such user or they may not be deleted."""
        query = sa.select(users["role"], users["deleted_at"]).where(has_id(users["id"], str(user_id)))
        if (user := connection.execute(query.with_for_update()).first()) is None:
            raise ValueError(f"There is no user {user_id}.")
        if str(user[0]).strip().casefold() in map(str.casefold, shop.settings.admin_roles):
            raise PermissionError(f"User {user_id} is an administrator, and cannot be deleted.")
        return user[1]

    def deletable(user_id: int) -> None:
        with shop.transaction() as connection:
            if deleted_at(connection, shop.table(connection, "users"), user_id) is not None:
                raise ValueError(f"User {user_id} is deleted already.")

    def describe(user_id: int) -> dict[str, Any]:
        with shop.transaction() as connection:
            users = shop.table(connection, "users")
            query = sa.select(users["name"], users["email"], users["role"]).where(has_id(users["id"], str(user_id)))
            return dict(zip(("name", "email", "role"), connection.execute(query).one(), strict=True))

    def restore_user(user_id: int) -> str:
        with shop.transaction(writes=True) as connection:
            _set_deleted_at(connection, shop.table(connection, "users"), user_id, None)
        return f"User {user_id} was restored."

    @tool(
        effect="dangerous",
        idempotent=True,
        roles=shop.staff_roles,
        validate=deletable,
        key=Key("user_id", again=Approval()),  # someone may have restored the user since
        lock="user_id",
        preview=describe,
        undo=Undo(restore_user, idempotent=True),
        trusted=False,
        routing=Routing(needs=["find_user"] if "find_user" in shop.settings.tools else []),
        examples=requests(
            "Delete user 0", "Remove or close this customer's account", "删除这个用户", "注销、删掉他的账号"
        ),
    )
    def delete_user(user_id: Annotated[int, "The user's id.", Field(gt=0), Grounded()]) -> str:
        """Delete a user's account. Use only when the user asks for that."""
        with shop.transaction(writes=True) as connection:
            users = shop.table(connection, "users")
            if deleted_at(connection, users, user_id) is None:
                _set_deleted_at(connection, users, user_id, shop.stored_time(users["deleted_at"], datetime.now(UTC)))
        return f"User {user_id} was deleted."

    return [find_user, delete_user]


def _set_deleted_at(connection: sa.Connection, users: Table, user_id: int, deleted_at: Any) -> None:
    update = users.sql.update().where(has_id(users["id"], str(user_id)))
    connection.execute(update.values({users["deleted_at"]: deleted_at}))
