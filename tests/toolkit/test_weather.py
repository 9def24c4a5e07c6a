import json
from datetime import UTC, date, datetime

import pytest

from surecall import ToolContext, ToolError
from tests.standins.weather import DAILY
from tests.toolkit.helpers import tools

CTX = ToolContext()


@pytest.mark.parametrize(
    ("city", "place", "latitude"),
    [
        ("北京", "北京市, Beijing, CN", 39.91),
        ("深圳", "深圳市, Guangdong, CN", 22.55),
        ("上海市", "上海, Shanghai, CN", 31.22),
        (" shenzhen ", "Shenzhen, Guangdong, CN", 22.55),
        ("Paris", "Paris, Île-de-France, FR", 48.85),
        ("Paris, Texas", "Paris, Texas, US", 33.66),
        ("Greenwich", "Greenwich, England, GB", 51.48),
        ("New", "New, Kentucky, US", 38.43),
    ],
)
async def test_the_tool_finds_the_place_and_names_it(meteo, city, place, latitude):
    today = datetime.now(UTC).date()

    assert await tools(weather=meteo.settings).get_weather(CTX, city, today) == {
        "place": place,
        "date": str(today),
        "weather": "rain",
        "min_celsius": -3.5,
        "max_celsius": 8.0,
        "precipitation_chance_percent": 70,
        "source": "Open-Meteo.com",
    }
    assert meteo.forecast_latitudes == [latitude]


@pytest.mark.parametrize(
    ("city", "day", "complaint"),
    [
        ("Atlantis", None, "No city"),
        ("京", None, "No city"),
        ("Paris, Peru", None, "No city"),
        ("Paris", date(2020, 1, 1), "out of allowed range"),
    ],
)
async def test_what_cannot_be_known_is_a_final_error(meteo, city, day, complaint):
    with pytest.raises(ToolError, match=complaint) as raised:
        await tools(weather=meteo.settings).get_weather(CTX, city, day)

    assert not raised.value.retryable


def refusal(status, reason):
    return status, json.dumps({"error": True, "reason": reason})


@pytest.mark.parametrize(
    ("service", "fault", "retryable", "retry_after"),
    [
        ("search", (200, ""), True, None),
        ("search", (200, '{"results": [{}]}'), True, None),
        ("forecast", (200, "<html>"), True, None),
        ("forecast", (200, '{"daily": {"time": []}}'), True, None),
        (
            "forecast",
            (200, json.dumps({"daily": {"time": ["2030-01-01"], **{name: [None] for name in DAILY}}})),
            False,
            None,
        ),
        ("forecast", refusal(503, "overloaded"), True, None),
        ("forecast", refusal(429, "Minutely API request limit exceeded."), True, 60),
        ("forecast", refusal(429, "Daily API request limit exceeded."), False, None),
        ("search", refusal(400, "The API key k3y is invalid."), False, None),
    ],
)
async def test_faults(meteo, service, fault, retryable, retry_after):
    meteo.faults[service] = fault
    with pytest.raises(ToolError) as raised:
        await tools(weather=meteo.settings | {"api_key": "k3y"}).get_weather(CTX, "Paris", date(2030, 1, 1))

    assert (raised.value.retryable, raised.value.retry_after) == (retryable, retry_after)
    assert "k3y" not in str(raised.value)
