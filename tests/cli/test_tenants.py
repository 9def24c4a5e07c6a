"""Every command, run by a member of another tenant who has the same name and roles."""

import contextlib
import inspect
import sqlite3

import pytest
import typer

from surecall.cli import COMMANDS, _load
from tests.cli.commands import request
from tests.support import unique, waiting

# Why these take no --tenant. Any other command must have one, and a line in `attempts`.
WITHOUT_A_TENANT = {
    "init": "opens no store",
    "route": "opens no store",
    "lint": "opens no store",
    "manifest": "opens no store",
    "describe": "opens no store",
    "diff": "compares releases, which all tenants share",
    "worker": "serves every tenant",
    "console": "takes the tenant from each login",
    "migrate": "changes the tables, which all tenants share",
    "recover": "mends the whole store, which all tenants share",
    "doctor": "prints only agents' names",
}
NOT_WALKED = dict.fromkeys(("pause", "unpause", "pauses"), "covers all tenants by default; see test_operations") | {
    "mcp": "makes sessions of its own, in the tenant of its option or of each token; see tests/gateway",
    "demo": "makes a run of its own",
    "batch": "makes a run of its own",
    "dev": "passes the tenant on to the console, which is walked itself",
}
WHO = ("--by", "wang", "--role", "finance")


def attempts(agent, ended, open_run, approval, doubt, done, question, reference):
    """Each command's arguments, and the code that it must exit with in another tenant."""
    return {
        "runs": [((), 0)],
        "trial": [((agent,), 0)],
        "approvals": [((), 0), (("--kind", "external"), 0)],
        "approve": [((approval, *WHO), 1), ((approval, *WHO, "--set", "amount=1"), 1)],
        "reject": [((approval, *WHO), 1)],
        "settle": [((doubt, "happened", *WHO), 1)],
        "cancel": [((open_run,), 1), ((ended,), 1)],
        "undo": [((ended,), 1)],
        "audit": [
            ((ended,), 1),
            ((ended, "--verify"), 1),
            ((ended, "--export", "csv"), 1),
            ((ended, "--against", "shop:agent"), 1),
            (("--against", "shop:agent"), 0),
        ],
        "key": [(("credit", "order=A1"), 0)],
        "free-key": [(("credit", "order=A1", "--reason", "x"), 1)],
        "limits": [((), 0)],
        "status": [((ended,), 1), ((open_run,), 1)],
        "resume": [((ended,), 1)],
        "answer": [((question, "yes"), 1)],
        "complete": [((reference, "--result", "{}"), 1)],
        "eval": [(("--from-run", ended), 1)],
        "run": [((agent, "hello", "--id", ended), 1), ((agent, "hello", "--id", open_run, "--detach"), 1)],
        "chat": [((agent,), 0)],
        "prune": [(("--older-than", "0s"), 0)],
        "forget": [(("--user", "li"), 0), (("--mentioning", "A1"), 0)],
        "writes": [((), 0), (("--run", ended, "--csv"), 0)],
        "reconcile": [(("bank.csv", "--tool", "ship", "--match", "Parcel=arguments.parcel", "--settle"), 3)],
        "accounts list": [((), 0)],
        "accounts token": [(("wang",), 1)],
        "accounts roles": [(("wang", "--role", "admin"), 1)],
        "accounts link": [(("wang", "--slack", "U1"), 1)],
        "accounts revoke": [(("wang",), 1)],
        "accounts remove": [(("wang",), 1)],
        "accounts add": [],  # it makes something, so it has a test of its own
    }


def every_command():
    for name, (target, _) in COMMANDS.items():
        if isinstance(command := _load(target), typer.Typer):
            for each in command.registered_commands:
                yield f"{name} {each.name or each.callback.__name__}", each.callback
        else:
            yield name, command


def test_every_command_has_a_scope_or_a_reason_for_none():
    commands = dict(every_command())
    scoped = {name for name, command in commands.items() if "tenant" in inspect.signature(command).parameters}
    assert commands.keys() - scoped == WITHOUT_A_TENANT.keys()
    assert scoped == attempts(*"abcdefgh").keys() | NOT_WALKED.keys()


def contents(place):
    with contextlib.closing(sqlite3.connect(place.database, timeout=30)) as connection:
        return [line for line in connection.iterdump() if "surecall_workers" not in line]  # which they keep renewing


@pytest.mark.parametrize(
    ("owner", "stranger"), [("acme", ()), pytest.param("", ("--tenant", "acme"), marks=pytest.mark.slow)]
)
@pytest.mark.slow
async def test_a_member_of_another_tenant_finds_nothing_and_changes_nothing(place, temporal, owner, stranger):
    await place.serve()
    private = unique("private")
    calls = [("book", {"room": private}), ("refund", {"account": private, "amount": 5}), ("ship", {"parcel": "lost"})]
    asked = [request(("credit", {"order": "A1", "amount": 5}), calls[0]), request(calls[1]), request(calls[2])]
    ended, approving, doubting = [await place.client.start(each, user="li", tenant=owner) for each in asked]
    credited = (await ended.wait()).calls[0].call_id
    approval, doubt = await waiting(approving), await waiting(doubting)
    others = [("ask_user", {"question": private}), ("wire", {"reference": "W1"})]
    question, _ = [await waiting(await place.client.start(request(call), tenant=owner)) for call in others]
    ids = (ended.id, approving.id, approval.call_id, doubt.call_id, credited, question.call_id, "W1")
    await place.run("accounts", "add", "wang", "--role", "finance", "--role", private, "--tenant", owner)
    assert private in (await place.run("approvals", "--tenant", owner)).out
    (place.folder / "bank.csv").write_text("Parcel\nlost\n", encoding="utf-8")
    before = contents(place)

    for name, tries in attempts(place.name, *ids).items():
        for arguments, code in tries:
            done = await place.run(*name.split(), *arguments, *stranger, code=code)
            unknown = {
                private,
                ended.id,
                approving.id,
                approval.call_id,
                doubt.call_id,
                credited,
                "credits",
                "already ended",
            } - {*arguments}
            assert not [word for word in unknown if word in done.out + done.err], name

    assert contents(place) == before
    assert [await waiting(approving), await waiting(doubting)] == [approval, doubt]
    assert place.effects() == ["credit A1 5", f"book {private}"]


@pytest.mark.slow
async def test_a_tenants_own_commands_work_as_they_are_printed(place):
    await place.serve()
    watcher = place.start("run", place.name, request(("pay", {"account": "a"})), "--tenant", "acme", "--id", place.name)
    printed = (await watcher.shows(r"surecall (approve \w+ --tenant acme)\n"))[1]
    assert "default tenant only" in (await place.run("runs")).err
    assert (await place.run("runs", "--tenant", "Acme", "--json")).json == []
    assert [run["tenant"] for run in (await place.run("runs", "--all-tenants", "--json")).json] == ["acme"]
    assert printed in (await place.run("approvals", "--all-tenants")).out
    await place.run(*printed.split())
    await watcher.ended()
    await place.run("audit", place.name, "--verify", "--tenant", "acme")
    assert "Not undone" in (await place.run("undo", place.name, "--tenant", "acme", code=3)).out
    assert (await place.run("prune", "--older-than", "0s", "--all-tenants", "--json")).json["pruned"] == 1


@pytest.mark.slow
async def test_one_name_is_a_different_account_in_each_tenant(place):
    await place.run("accounts", "add", "wang", "--role", "a", "--tenant", "acme")
    await place.run("accounts", "add", "wang", "--role", "b", "--all-tenants")
    await place.run("accounts", "roles", "wang", "--role", "c")
    listed = (await place.run("accounts", "list", "--all-tenants", "--json")).json
    assert {each["roles"][0]: (each["tenant"], each["all_tenants"]) for each in listed} == {
        "a": ("acme", False),
        "c": ("", True),
    }
    await place.start("accounts", "add", "li", "--tenant", "acme", "--all-tenants").refused("either")
    assert "control character" in (await place.run("accounts", "add", "li", "--tenant", "a\tb", code=2)).err
