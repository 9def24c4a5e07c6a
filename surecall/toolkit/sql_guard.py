"""Deciding whether a text is one harmless SELECT over allowed tables."""

import re
from collections.abc import Collection

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError

MAX_QUERY_CHARACTERS = 10_000
# A list of what is allowed, since every extension adds functions that read files, sleep or run SQL given as text.
FUNCTIONS = frozenset(
    """
    avg count max min sum total every bool_and bool_or group_concat string_agg array_agg corr mode
    percentile_cont percentile_disc stddev stddev_pop stddev_samp variance var_pop var_samp grouping
    row_number rank dense_rank percent_rank cume_dist ntile lag lead first_value last_value nth_value
    abs ceil ceiling floor round trunc sign mod div power pow sqrt exp ln log log10 greatest least random
    cast coalesce nullif ifnull iif exists any all array typeof
    length char_length lower upper initcap trim ltrim rtrim btrim substr substring left right replace reverse
    concat concat_ws instr position strpos split_part starts_with regexp_replace printf format like glob
    date time datetime julianday strftime unixepoch now age extract date_part date_trunc make_date
    to_char to_date to_timestamp timezone current_date current_time current_timestamp
    json_extract json_extract_path json_extract_path_text json_array_length jsonb_array_length
    """.split()  # noqa: SIM905
)
_WRITES = (exp.DML, exp.DDL, exp.Drop, exp.Command, exp.Into, exp.Lock)
_ONE_SELECT = "Only one SELECT statement is allowed, and nothing in it may write or lock."


def checked(query: str, dialect: str, tables: Collection[str]) -> str:
    """Checks a query, and writes it out again from its parse tree, so that the database runs exactly what was
    checked.
    """
    if len(query) > MAX_QUERY_CHARACTERS:
        raise ValueError(f"The query is longer than {MAX_QUERY_CHARACTERS:,} characters.")
    try:
        parsed = sqlglot.parse(query, read=dialect)
        statements = [each for each in parsed if each is not None and not isinstance(each, exp.Semicolon)]
        if len(statements) != 1 or not isinstance(statements[0], exp.Query) or statements[0].find(*_WRITES):
            raise PermissionError(_ONE_SELECT)
        allowed = {_name(exp.to_table(table, dialect=dialect), dialect) for table in tables}
        for node in statements[0].walk():
            if _reads_another_table(node, dialect, allowed):
                raise PermissionError(f"Only these tables can be read: {', '.join(tables)}.")
            if (function := _function(node, dialect)) and function not in FUNCTIONS:
                raise PermissionError(f"The function {function} is not allowed.")
        return statements[0].sql(dialect, comments=False, unsupported_level=ErrorLevel.RAISE)
    except SqlglotError as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"The query is not valid SQL: {cause}") from None
    except RecursionError:
        raise ValueError("The query is nested too deeply.") from None


def _function(node: exp.Expr, dialect: str) -> str | None:
    """Returns the name under which the database would call a function. Operators have none."""
    if isinstance(node, exp.Dot):  # schema.function(x), and PostgreSQL's (x).function
        return node.sql(dialect)
    if isinstance(node, exp.Anonymous | exp.AnonymousAggFunc):
        return node.name.lower() or "with no name"
    if isinstance(node, exp.Func) and not isinstance(node, exp.Connector):
        call = re.match(r"\w+(?=\()", node.sql(dialect))
        return call[0].lower() if call else None
    return None


def _reads_another_table(node: exp.Expr, dialect: str, allowed: set[tuple[str, ...]]) -> bool:
    if isinstance(node, exp.In):
        return node.args.get("field") is not None  # SQLite's `x IN table`
    if isinstance(node, exp.Lateral):
        return not isinstance(node.this, exp.Subquery)
    if not isinstance(node, exp.Table):
        return isinstance(node, exp.Unnest)
    if not isinstance(node.this, exp.Identifier):  # a function as a table
        return True
    name = _name(node, dialect)
    return name not in allowed and name not in {(_folded(each, dialect),) for each in _named_queries(node)}


def _named_queries(node: exp.Expr) -> list[exp.Identifier]:
    """Returns the names that the enclosing WITH clauses define here. Elsewhere the same name means a real table."""
    visible: list[exp.CTE] = []
    while (parent := node.parent) is not None:
        if isinstance(parent, exp.With):
            visible += parent.expressions if parent.recursive else parent.expressions[: node.index or 0]
        elif isinstance(parent, exp.Query) and not isinstance(node, exp.With):
            visible += parent.ctes
        node = parent
    return [each.args["alias"].this for each in visible]


def _name(table: exp.Table, dialect: str) -> tuple[str, ...]:
    return tuple(_folded(part, dialect) for part in table.parts)


def _folded(identifier: exp.Expr, dialect: str) -> str:
    """As the database compares names: only ASCII letters lose their case."""
    keeps_case = dialect == "postgres" and identifier.args.get("quoted")
    return identifier.name if keeps_case else identifier.name.encode().lower().decode()
