"""get_weather, from Open-Meteo."""

import datetime as dt
import re
import unicodedata
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, Field, SecretStr, ValidationError

from surecall.guards.parameter_guards import Grounded
from surecall.protocol.context import ToolContext
from surecall.protocol.errors import ToolError
from surecall.toolkit.section import Section, requests
from surecall.toolkit.web import exchange, quoted, require_url
from surecall.tools.declaration import Tool, tool

REQUESTS_PER_CALL = 3
EXACT_NAME_WEIGHT = 100  # a place with another name wins only if it is this many times as large
SKIES = {
    "clear": (0,),
    "mainly clear": (1,),
    "partly cloudy": (2,),
    "overcast": (3,),
    "fog": (45, 48),
    "drizzle": (51, 53, 55),
    "freezing drizzle": (56, 57),
    "rain": (61, 63, 65),
    "freezing rain": (66, 67),
    "snow": (71, 73, 75, 77),
    "showers": (80, 81, 82),
    "snow showers": (85, 86),
    "thunderstorm": (95, 96, 99),
}

Url = Annotated[str, AfterValidator(require_url)]
Reply = TypeVar("Reply", bound=BaseModel)


class Weather(Section):
    """Open-Meteo. Its free service is for non-commercial use."""

    enabled: bool = True
    geocoding_url: Url = "https://geocoding-api.open-meteo.com/v1/search"
    forecast_url: Url = "https://api.open-meteo.com/v1/forecast"
    api_key: SecretStr | None = None
    rate: str = "3/s"  # calls of up to three requests each; the service allows 600 requests a minute
    timeout: float = Field(default=10, gt=0)


class Place(BaseModel):
    """The service leaves out fields that are empty or zero."""

    name: str
    latitude: float = 0
    longitude: float = 0
    population: int = 0
    feature_code: str = "PPL"
    admin1: str = ""
    country: str = ""
    country_code: str = ""


class Places(BaseModel):
    results: list[Place] = []


class Days(BaseModel):
    time: tuple[dt.date]
    weather_code: tuple[int | None]
    temperature_2m_min: tuple[float | None]
    temperature_2m_max: tuple[float | None]
    precipitation_probability_max: tuple[float | None]


class Forecast(BaseModel):
    daily: Days


def weather_tool(settings: Weather) -> Tool[..., Any]:
    @tool(
        effect="read",
        api="open-meteo",
        timeout=REQUESTS_PER_CALL * settings.timeout + 1,
        trusted=False,
        examples=requests(
            "What is the weather like there tomorrow?",
            "Will it rain or snow? How hot or cold is it?",
            "今天天气怎么样",
            "明天会下雨吗，气温多少度，冷不冷，要带伞吗",
        ),
    )
    async def get_weather(
        ctx: ToolContext,
        city: Annotated[str, "Exactly as the user wrote it.", Field(min_length=1, max_length=100), Grounded()],
        date: Annotated[dt.date | None, "The day. Leave out for today."] = None,
    ) -> dict[str, Any]:
        """Get one city's weather for one day. Use only when the user asks about the weather."""
        place, day = await _find(settings, city), date or dt.datetime.now(ctx.timezone).date()
        where = ", ".join(dict.fromkeys(filter(None, [place.name, place.admin1, place.country or place.country_code])))
        query = {"latitude": place.latitude, "longitude": place.longitude, "timezone": "auto"}
        query |= {"start_date": str(day), "end_date": str(day), "daily": ",".join(list(Days.model_fields)[1:])}
        daily = (await _ask(settings, settings.forecast_url, query, Forecast)).daily
        (code,), (low,), (high,) = daily.weather_code, daily.temperature_2m_min, daily.temperature_2m_max
        if daily.time != (day,) or low is None or high is None:
            raise ToolError(f"Open-Meteo has no weather for {where} on {day}.")
        return {
            "place": where,
            "date": str(day),
            "weather": next((sky for sky, codes in SKIES.items() if code in codes), "unknown"),
            "min_celsius": low,
            "max_celsius": high,
            "precipitation_chance_percent": daily.precipitation_probability_max[0],
            "source": "Open-Meteo.com",
        }

    return get_weather


async def _find(settings: Weather, city: str) -> Place:
    """The largest town of that name, within the region or country that follows a comma."""
    name, *regions = (part.strip() for part in re.split("[,，]", city))
    chinese = re.search("[\u4e00-\u9fff]", name) is not None
    # Two characters match only exactly, and the capital is listed as 北京市 while villages are called 北京.
    spellings = [name.removesuffix("市"), name.removesuffix("市") + "市"] if chinese else [name]
    places: list[Place] = []
    for spelling in spellings:
        query = {"name": spelling, "count": 100, "language": "zh" if chinese else "en"}
        places += (await _ask(settings, settings.geocoding_url, query, Places)).results
    towns = [
        place
        for place in places
        if place.feature_code.startswith("PPL")
        and all(_plain(region) in map(_plain, (place.admin1, place.country, place.country_code)) for region in regions)
    ]
    if not towns:
        raise ToolError(f"No city called {city} was found. Ask the user which city is meant.")
    return max(
        towns, key=lambda at: (at.population + 1) * (EXACT_NAME_WEIGHT if _plain(at.name) == _plain(name) else 1)
    )


def _plain(name: str) -> str:
    """Normalises a place name, so that Xi'an equals xian, and 深圳市 equals 深圳."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name))).casefold().rstrip("市省")


async def _ask(settings: Weather, url: str, query: dict[str, Any], expected: type[Reply]) -> Reply:
    key = settings.api_key.get_secret_value() if settings.api_key else None
    status, reply = await exchange(
        "Open-Meteo", url, query | ({"apikey": key} if key else {}), timeout=settings.timeout
    )
    if status != 200 or reply.get("error"):
        reason = quoted(reply.get("reason", "no reason given"), key)
        message = f"Open-Meteo refused (HTTP {status}): {reason}"
        # Hourly and daily quotas take too long to wait for.
        if status == 429 and not re.search("hour|daily", reason, re.IGNORECASE):
            raise ToolError(message, retry_after=60 if "minute" in reason.lower() else 1)
        raise ToolError(message, retryable=status >= 500)
    try:
        if reply:
            return expected.model_validate(reply)
    except ValidationError:
        pass
    raise ToolError("Open-Meteo's reply was empty or malformed.", retryable=True)
