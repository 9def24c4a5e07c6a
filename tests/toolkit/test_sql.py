import pytest
from pydantic import SecretStr

from surecall import ToolError
from surecall.toolkit.database import Database
from surecall.toolkit.sql_guard import checked
from tests.toolkit.helpers import execute, tools

TABLES = ["orders", "Users"]
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
REFUSED = {
    "one SELECT": [
        "",
        "DROP TABLE orders",
        "SELECT 1; DROP TABLE orders",
        "SELECT 1; -- a comment\n SELECT 2",
        "UPDATE orders SET amount = 0",
        "WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone",
        "WITH a AS (SELECT 1) INSERT INTO orders SELECT * FROM a",
        "SELECT * INTO copied FROM orders",
        "SELECT * FROM orders FOR UPDATE",
        "PRAGMA query_only = off",
        "EXPLAIN ANALYZE DELETE FROM orders",
        "VACUUM",
    ],
    "Only these tables": [
        "SELECT * FROM refunds",
        "SELECT * FROM other.orders",
        "SELECT (SELECT max(amount) FROM refunds) FROM orders",
        "SELECT id FROM orders UNION SELECT name FROM sqlite_master",
        "SELECT * FROM orders JOIN pg_catalog.pg_user ON true",
        "SELECT * FROM (orders JOIN refunds ON true)",
        "SELECT 1 WHERE 'x' IN refunds",
        "WITH refunds AS (SELECT * FROM refunds) SELECT * FROM refunds",
        "WITH a AS (SELECT * FROM refunds), refunds AS (SELECT 1) SELECT * FROM a",
        "SELECT * FROM refunds, (WITH refunds AS (SELECT 1) SELECT * FROM refunds) AS inside",
        "SELECT * FROM pragma_table_info('refunds')",
        "SELECT n.pg_sleep FROM generate_series(1, 1) AS n",
        "SELECT n.pg_sleep FROM orders, LATERAL abs(1) AS n",
        "SELECT n.pg_sleep FROM unnest(1) AS n",
    ],
    "is not allowed": [
        "SELECT pg_sleep(1)",
        'SELECT "pg_sleep"(1)',
        "SELECT PG_SLEEP /* */ (1)",
        "SELECT (1).pg_sleep",
        "SELECT other.abs(1)",
        "SELECT id FROM orders ORDER BY length(pg_read_file('notes.txt'))",
        "SELECT readfile('notes.txt')",
        "SELECT load_extension('x')",
        "SELECT query_to_xml('SELECT * FROM refunds', true, true, '')",
        "SELECT set_config('statement_timeout', '0', true)",
        "SELECT nextval('ids')",
        "SELECT repeat('a', 1000000000)",
    ],
    "not valid SQL|nested too deeply|longer than": ["SELECT 'open", "SELECT " + "(" * 3000, "SELECT 1" + " " * 10_000],
}


@pytest.mark.parametrize("dialect", ["sqlite", "postgres"])
@pytest.mark.parametrize(
    ("reason", "query"), [(why, query) for why in REFUSED for query in REFUSED[why]], ids=lambda text: text[:40]
)
def test_refused_before_the_database_is_asked(dialect, reason, query):
    with pytest.raises((PermissionError, ValueError), match=reason):
        checked(query, dialect, TABLES)


def test_everyday_queries_give_what_the_database_gives(shop_url):
    run_sql = tools(sql={"url": shop_url, "tables": TABLES}).run_sql
    queries = [
        "select count(*) from ORDERS; -- all of them",
        "SELECT name FROM users WHERE name LIKE '%三' AND email <> ':x; DROP TABLE users'",
        "SELECT u.name FROM orders o JOIN users u ON u.id = o.user_id GROUP BY 1 ORDER BY sum(o.amount) DESC LIMIT 3",
        "WITH a AS (SELECT id FROM users), b AS (SELECT max(id) AS top FROM a) SELECT top / 3 FROM b",
        "SELECT rank() OVER (ORDER BY id DESC) FROM users ORDER BY id",
        "SELECT CASE WHEN EXISTS (SELECT 1 FROM orders) THEN upper(substr(email, 1, 3)) END FROM users ORDER BY id",
        "SELECT id FROM users WHERE id IN (SELECT user_id FROM orders) AND NOT (id = 2) UNION SELECT 99 ORDER BY 1",
        "SELECT count(*) FROM orders WHERE date(created_at) BETWEEN '2023-10-01' AND '2023-10-07'",
        "SELECT CAST(round(avg(coalesce(amount, 0))) AS INTEGER) FROM orders",
        "SELECT strftime('%Y-%m', min(created_at), '+1 month') FROM orders"
        if shop_url.startswith("sqlite")
        else "SELECT to_char(date_trunc('month', min(created_at)) + interval '1 month', 'YYYY-MM') FROM orders",
    ]
    for query in queries:
        assert list(run_sql(query)["rows"][0].values()) == [execute(shop_url, query)], query
    assert list(run_sql("SELECT 1 AS a, 2 AS a")["rows"][0].values()) == [1, 2]
    assert run_sql("SELECT 1 WHERE 1 = 2")["note"] == "The query found no rows."
    with pytest.raises(ToolError, match=r"total.*orders\(id, user_id, amount"):
        run_sql("SELECT total FROM orders")


def test_rows_and_time_are_limited(shop_url):
    run_sql = tools(sql={"url": shop_url, "tables": TABLES, "max_rows": 5, "timeout": 0.2}).run_sql

    assert "note" not in run_sql(ENDLESS + "SELECT i FROM n LIMIT 5")
    cut = run_sql(ENDLESS + "SELECT i FROM n")
    assert [row["i"] for row in cut["rows"]] == [1, 2, 3, 4, 5]
    assert "more than these 5 rows" in cut["note"]
    with pytest.raises(ToolError, match=r"stopped after 0\.2 s") as raised:
        run_sql(ENDLESS + "SELECT count(*) FROM n")
    assert not raised.value.retryable


def test_postgresql_itself_refuses_a_write_that_the_parser_cannot_see(postgres_url):
    execute(postgres_url, "CREATE SEQUENCE ids", "CREATE VIEW tickets AS SELECT nextval('ids')")

    with pytest.raises(ToolError, match="read-only transaction"):
        tools(sql={"url": postgres_url, "tables": ["tickets"]}).run_sql("SELECT * FROM tickets")


def test_sqlite_itself_refuses_writes(tmp_path):
    url = f"sqlite:///{tmp_path}/shop.db?mode=rwc"
    execute(url.partition("?")[0], "CREATE TABLE orders (id INT)")

    with pytest.raises(ToolError, match="readonly"), Database(SecretStr(url), "ro").transaction() as connection:
        connection.exec_driver_sql("DROP TABLE orders")
