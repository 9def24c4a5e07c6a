"""The sample shop. Everyone and everything in it is made up."""

import random
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import sqlalchemy as sa

DOMAIN = "shop.example"
RECENT_DAYS = 30
PEOPLE = (
    ("管理员 Admin", "admin", "深圳"),
    ("张三", "zhangsan", "深圳"),
    ("李四", "lisi", "北京"),
    ("王五", "wangwu", "上海"),
    ("赵六", "zhaoliu", "杭州"),
    ("Alice", "alice", "London"),
    ("Bob", "bob", "Singapore"),
    ("Carol", "carol", "Berlin"),
)
FILES = {
    "app.log": "INFO shop started\nINFO payment received\nERROR payment gateway timed out\nINFO payment retried\n",
    "stock.csv": "item,left\nkettle,12\nteapot,0\ncup,240\n",
}

_metadata = sa.MetaData()
USERS = sa.Table(
    "users",
    _metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    *(sa.Column(name, sa.Text) for name in ("name", "email", "city", "role")),
    sa.Column("deleted_at", sa.DateTime),
)
ORDERS = sa.Table(
    "orders",
    _metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("user_id", sa.Integer),
    sa.Column("amount", sa.Numeric(12, 2)),
    sa.Column("status", sa.Text),
    sa.Column("created_at", sa.DateTime),
)
SHIPMENTS = sa.Table(
    "shipments", _metadata, *(sa.Column(name, sa.Text) for name in ("order_id", "carrier", "tracking_no", "status"))
)
REFUNDS = sa.Table(
    "refunds",
    _metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("order_id", sa.Text),
    sa.Column("amount", sa.Numeric(12, 2)),
    sa.Column("created_at", sa.DateTime),
)
TABLES = {table.name: [column.name for column in table.columns] for table in _metadata.tables.values()}


def create_shop(folder: Path, today: date) -> None:
    """Write `shop.db` and `files/` anew, but for the refunds. A demo that runs meanwhile never sees half of it."""
    (folder / "files").mkdir(parents=True, exist_ok=True)
    for name, text in FILES.items():
        (folder / "files" / name).write_text(text, encoding="utf-8")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        fresh = Path(scratch, "shop.db")
        fill(sa.URL.create("sqlite", database=str(fresh)), today)
        _keep_refunds(folder / "shop.db", fresh)
        fresh.replace(folder / "shop.db")


def _keep_refunds(old: Path, fresh: Path) -> None:
    """The store remembers that they were made, so the shop must too."""
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(fresh)) as connection, connection:
        connection.execute("ATTACH ? AS old", [str(old)])
        connection.execute("INSERT INTO refunds SELECT * FROM old.refunds")


def fill(url: sa.URL | str, today: date) -> None:
    """Orders for October 2023, and for today and the 30 days before it."""
    days = {date(2023, 10, day) for day in range(1, 32)} | {today - timedelta(ago) for ago in range(RECENT_DAYS + 1)}
    orders = [order for day in sorted(days) for order in _orders_of(day, age=(today - day).days)]
    users = [
        {"id": at, "name": name, "email": f"{box}@{DOMAIN}", "city": city, "role": "admin" if at == 1 else "customer"}
        for at, (name, box, city) in enumerate(PEOPLE, 1)
    ]
    shipments = [
        {
            "order_id": order["id"],
            "carrier": "Sample Express",
            "tracking_no": order["id"].replace("ORD", "SE"),
            "status": "in transit" if order["status"] == "shipped" else "delivered",
        }
        for order in orders
        if order["status"] != "paid"
    ]
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        _metadata.create_all(connection)
        for table, rows in ((USERS, users), (ORDERS, orders), (SHIPMENTS, shipments)):
            connection.execute(table.insert(), rows)


def _orders_of(day: date, age: int) -> Iterator[dict[str, Any]]:
    dice = random.Random(day.toordinal())  # a day has the same orders whenever the shop is made
    minutes = sorted(dice.randrange(24 * 60) for _ in range(dice.randint(4, 12)))
    for number, minute in enumerate(minutes, 1):
        yield {
            "id": f"ORD{day:%Y%m%d}{number:02}",
            "user_id": dice.randint(2, len(PEOPLE)),
            "amount": Decimal(dice.randint(5_000, 150_000)) / 100,
            "status": "paid" if age < 1 else "shipped" if age < 4 else "delivered",
            "created_at": datetime.combine(day, time(*divmod(minute, 60))),
        }
