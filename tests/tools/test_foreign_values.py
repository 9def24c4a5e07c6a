from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from surecall import tool
from surecall.guards.refusal import Refusal
from surecall.tools.shaping import as_json


def returned(value, annotation=Any):
    def function():
        """Doc."""

    function.__annotations__ = {"return": annotation}
    return as_json(value, tool(effect="read")(function).returns)


@dataclass
class Total:
    count: int


@pytest.mark.parametrize(
    ("value", "annotation", "expected"),
    [
        (np.int64(3), Any, 3),
        (np.int64(3), int, 3),
        (np.bool_(True), bool, True),
        (np.arange(3), list[int], [0, 1, 2]),
        (np.eye(2, dtype=np.float32), np.ndarray, [[1.0, 0.0], [0.0, 1.0]]),
        ({np.int64(1): np.array([np.nan])}, dict, {"1": [None]}),
        (Total(np.int64(3)), Total, {"count": 3}),
        ([np.datetime64("2026-01-02T03:04:05", "ns")], Any, ["2026-01-02T03:04:05.000000000"]),
        ({"a": 1}.keys(), Any, ["a"]),
    ],
)
def test_numpy_s_values_become_plain(value, annotation, expected):
    assert repr(returned(value, annotation)) == repr(expected)


class Base(DeclarativeBase): ...


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    scan: Mapped[str] = mapped_column(deferred=True)


@pytest.fixture
def session():
    engine = sa.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with Session(engine) as session:
        session.execute(sa.insert(Order).values(id=7, scan="long"))
        yield session
    engine.dispose()


@pytest.mark.parametrize("annotation", [Any, list, list[dict], list[dict[str, int]], Sequence[sa.Row]])
def test_rows_become_objects(session, annotation):
    assert returned(session.execute(sa.select(Order.id)).all(), annotation) == [{"id": 7}]
    assert returned(session.execute(sa.select(Order.id)).mappings().all(), annotation) == [{"id": 7}]


def test_a_row_with_two_columns_of_one_name_loses_neither(session):
    assert returned(session.execute(sa.text("SELECT 1 AS id, 2 AS id")).one()) == [1, 2]


def test_a_mapped_object_gives_its_columns(session):
    assert returned(session.scalars(sa.select(Order)).all(), list[Order]) == [{"id": 7}]


@pytest.mark.parametrize(("value", "annotation"), [(np.arange(3), str), ([object()], Any)])
def test_a_wrong_result_is_still_refused(value, annotation):
    with pytest.raises(Refusal, match="result"):
        returned(value, annotation)
