"""Setting up cards from the command line."""

import json

from tests.standins.messengers import DingTalk, Slack


async def test_doctor_checks_each_service_that_is_set_up(place):
    async def checks(**changed):
        done = await place.run("doctor", "--json", code=int(bool(changed)), **settings | changed)
        return {each["check"]: (each["ok"], each["detail"]) for each in done.json}

    slack, dingtalk = Slack(), DingTalk()
    async with slack.listening() as first, dingtalk.listening() as second:
        settings = first | second
        assert (await checks())["slack"] == (True, "surecall in the workspace Shop")
        slack.scopes = []
        found = await checks(SURECALL_DINGTALK_TEMPLATE_ID="other")
    assert found["slack"][0] is found["dingtalk"][0] is False
    assert "chat:write" in found["slack"][1] and "templateNotExist" in found["dingtalk"][1]
    assert slack.cards == dingtalk.cards == []


async def test_an_account_is_linked_and_unlinked(place):
    await place.run("accounts", "add", "li", "--for", "agent")
    await place.run("accounts", "link", "LI", "--slack", " U012AB3CD\r", "--dingtalk", "manager7")
    await place.start("accounts", "link", "li", "--slack", "@li").refused("member id")
    await place.start("accounts", "link", "li").refused("--slack")
    await place.run("accounts", "link", "li", "--dingtalk", "")
    (li,) = (await place.run("accounts", "list", "--json")).json
    assert (li["links"], li["tokens"][0]["for"]) == ({"slack": "U012AB3CD"}, "agent")


async def test_the_manifests_are_printed_as_the_services_take_them(place):
    assert (await place.run("manifest", "slack")).json["settings"]["socket_mode_enabled"] is True
    editor = json.loads((await place.run("manifest", "dingtalk")).json["editorData"])
    assert {each["componentName"] for each in editor["schema"]["componentsTree"][0]["children"]} < {
        each["componentName"] for each in editor["schema"]["componentsMap"]
    }
