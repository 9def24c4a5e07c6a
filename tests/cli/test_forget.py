import pytest

from tests.cli.commands import request
from tests.cli.test_tenants import contents
from tests.support import unique, waiting


@pytest.mark.slow
async def test_forget_erases_a_users_ended_runs_and_says_what_remains(place):
    await place.serve()
    private, others = unique("private"), unique("others")
    asked = request(("book", {"room": private}), ("clerk", {"request": request(("look", {"text": private * 3000}))}))
    ended = await place.client.start(asked, user="Émile", tenant="acme", context={"note": private})
    await ended.wait()
    for who in ({"user": "Emile", "tenant": "acme"}, {"user": "Émile"}):
        await (await place.client.start(request(("book", {"room": others})), **who)).wait()
    still_open = await place.client.start(request(("pay", {"account": "a"})), user="émile", tenant="acme")
    await waiting(still_open)
    await place.run("accounts", "add", "Émile", "--tenant", "acme")
    forget, before = ("forget", "--user", "émile", "--tenant", "acme"), contents(place)

    planned = (await place.run(*forget, "--dry-run", "--json")).json
    assert (planned["deleted"], planned["open"]) == ([ended.id], [still_open.id])
    assert len(planned["in_temporal"]) == 2
    assert contents(place) == before

    said = (await place.run(*forget, code=3)).out
    assert said.startswith("Erased the words of 1 of 2 runs")
    assert still_open.id in said.partition("still open")[2]
    assert "--tenant acme" in said.partition("surecall accounts remove")[2]
    assert "Backups" in said.partition("Not reached")[2]
    assert "Its words were erased" in (await place.run("audit", ended.id, "--verify", "--tenant", "acme")).out
    for options in ((), ("--export", "csv"), ("--against", "shop:agent")):
        assert private not in (await place.run("audit", ended.id, *options, "--tenant", "acme")).out
    left = contents(place)
    assert not [row for row in left if private in row]
    assert [row for row in left if others in row] == [row for row in before if others in row]


async def test_forget_needs_a_name(place):
    await place.start("forget", "--user", " ").refused("--user is empty")
