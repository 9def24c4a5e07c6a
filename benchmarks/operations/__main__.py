"""Keys and limits: whether they hold against a crowd with workers killed, and what they cost."""

import tempfile

import temporalio.client

from benchmarks.operations import costs
from benchmarks.operations.agent import MOST
from benchmarks.operations.crowd import ORDERS, crowd
from benchmarks.parts import main
from benchmarks.report import Row

RUNS, KILLS = 200, 3
FEW, MANY = 10_000, 1_000_000


def _common_rows(what, outcome):
    print(f"{what}: {dict(outcome.suffered)}", flush=True)
    lost = outcome.results.count(None)
    misreported = (outcome.books - outcome.reported) + (outcome.reported - outcome.books)
    yield Row(
        f"{what}: runs lost; writes misreported", "0; 0", f"{lost}; {misreported.total()}", not (lost or misreported)
    )


async def crowds(server, postgres):
    keyed = await crowd(server, postgres, ["refund"], RUNS, KILLS)
    is_once_each = list(keyed.refunds.values()) == [1] * len(ORDERS)
    limited = await crowd(server, postgres, ["pay_out"], RUNS, KILLS)
    paid, fitting = f"{limited.paid_out:,} of {sum(limited.amounts.values()):,}", len(limited.refused_though_they_fit)
    return [
        Row(
            f"{RUNS} runs refund {len(ORDERS)} orders: payments",
            str(len(ORDERS)),
            str(keyed.books.total()),
            is_once_each,
        ),
        *_common_rows("With the key", keyed),
        Row(f"{RUNS} runs share a limit: amount paid", f"At most {MOST:,}", paid, limited.paid_out <= MOST),
        Row("Refused payouts that would have fitted", "0", str(fitting), not fitting),
        *_common_rows("With the limit", limited),
    ]


def _ratio(what, base, measured, most):
    figures = f"{measured / base:.2f} × ({measured * 1000:.1f} against {base * 1000:.1f} ms)"
    return Row(what, f"At most {most} ×", figures, measured / base <= most)


def _databases(server, postgres):
    def sqlite():
        return f"sqlite:///{tempfile.mkdtemp(dir=server.folder)}/surecall.db"

    return {"SQLite": sqlite, "PostgreSQL": postgres.new_database}.items()


async def starts(server, postgres):
    return [
        _ratio(f"A start under {guard}, with {MANY:,} stored writes against {FEW:,}, on {name}", *seconds, most=1.25)
        for name, new in _databases(server, postgres)
        for guard, seconds in (await costs.start_seconds(new(), new(), FEW, MANY)).items()
    ]


async def writes(server, postgres):
    temporal, what = (
        await temporalio.client.Client.connect(server.address),
        "A key and two limits, against a plain write",
    )
    return [
        _ratio(f"{what}, on {name}", *await costs.write_seconds(temporal, new()), most=1.15)
        for name, new in _databases(server, postgres)
    ]


if __name__ == "__main__":
    main("benchmarks.operations", __doc__, [crowds, starts, writes])
