"""The JSON Schema Test Suite, through the checks that an imported tool's arguments get."""

import json
import re
from collections import Counter

import pytest

from benchmarks.routing import DATA
from surecall import DeclarationError
from surecall.guards.refusal import Refusal
from tests.tools.schema.test_validation import check, imported


def verdict(name, schema, data, valid):
    try:
        value = check(imported({"$id": "https://suite.test/", **schema} if isinstance(schema, dict) else schema), data)
    except DeclarationError as error:
        return "unusable" if re.search("dynamic reference|'http", str(error)) else "wrong"
    except Refusal as refusal:
        departure = "format" if name == "format" else "unlisted key" if "no such parameter" in str(refusal) else "wrong"
        return departure if valid else "agrees"
    return "agrees" if valid else "decoded" if json.dumps(value) != json.dumps(data) else "wrong"


@pytest.mark.skipif(not (DATA / "json-schema").is_dir(), reason="the suite is absent: set SURECALL_DATA")
def test_only_the_documented_departures_differ_from_the_suite():
    verdicts = Counter(
        verdict(file.stem, group["schema"], case["data"], case["valid"])
        for file in (DATA / "json-schema").glob("*.json")
        for group in json.loads(file.read_text(encoding="utf-8"))
        for case in group["tests"]
    )
    assert verdicts == {"agrees": 1278, "format": 19, "unlisted key": 7, "decoded": 5, "unusable": 50}
