"""Open-Meteo's geocoding and forecast services on loopback, with their known quirks."""

import contextlib
import json
from datetime import UTC, date, datetime, timedelta

from surecall.demo.receivers import http_server

# Names in English and Chinese, region, country, latitude, longitude, population. Small namesakes come first.
PLACES = [
    ("Beijing", "北京", "Chongqing", "CN", 30.73, 108.67, 0),
    ("Shenzhen", "深圳", "Zhejiang", "CN", 29.41, 121.33, 0),
    ("Paris", "帕里斯", "Texas", "US", 33.66, -95.56, 24_782),
    ("Beijing", "北京市", "Beijing", "CN", 39.91, 116.40, 18_960_744),
    ("Shanghai", "上海", "Shanghai", "CN", 31.22, 121.46, 24_874_500),
    ("Shenzhen", "深圳市", "Guangdong", "CN", 22.55, 114.07, 17_494_398),
    ("Paris", "巴黎", "Île-de-France", "FR", 48.85, 2.35, 2_138_551),
    ("Greenwich", "格林尼治", "England", "GB", 51.48, 0, 30_578),
    ("Newark", "纽瓦克", "New Jersey", "US", 40.74, -74.17, 281_944),
    ("New", "纽", "Kentucky", "US", 38.43, -84.80, 5_000),
]
DAILY = {"weather_code": 61, "temperature_2m_min": -3.5, "temperature_2m_max": 8.0, "precipitation_probability_max": 70}


class OpenMeteo:
    """`faults` maps `search` or `forecast` to a status and a body. `before_forecast` may hold a request."""

    def __init__(self):
        self.faults = {}
        self.queries = []
        self.before_forecast = lambda: None

    @property
    def forecast_latitudes(self):
        return [float(query["latitude"]) for query in self.queries if "latitude" in query]

    @contextlib.contextmanager
    def listening(self):
        """Yields the settings that point to it."""
        with http_server(self._handle) as url:
            yield {"geocoding_url": f"{url}/v1/search", "forecast_url": f"{url}/v1/forecast"}

    def _handle(self, request):
        service = request.path.partition("?")[0].removeprefix("/v1/")
        self.queries.append(request.query)
        if service in self.faults:
            request.reply(*self.faults[service])
            return
        try:
            reply = {"search": self._search, "forecast": self._forecast}[service](request.query)
            request.reply(200, json.dumps({**reply, "generationtime_ms": 0.5}))
        except (KeyError, ValueError) as error:
            request.reply(400, json.dumps({"error": True, "reason": str(error)}))

    def _search(self, query):
        wanted, count = query["name"].lower(), int(query.get("count", 10))
        if not 1 <= count <= 100:
            raise ValueError("Parameter count must be between 1 and 100.")
        results = []
        for english, chinese, *rest in PLACES:
            name = chinese if query.get("language") == "zh" else english
            if (len(wanted) == 2 and name.lower() == wanted) or (len(wanted) > 2 and name.lower().startswith(wanted)):
                fields = zip(("admin1", "country_code", "latitude", "longitude", "population"), rest, strict=True)
                results.append({"name": name, "feature_code": "PPL", **{key: value for key, value in fields if value}})
        return {"results": results[:count]} if results else {}

    def _forecast(self, query):
        self.before_forecast()
        if abs(float(query["latitude"])) > 90 or abs(float(query["longitude"])) > 180:
            raise ValueError("Latitude must be in range of -90 to 90°.")
        if "forecast_days" in query or "timezone" not in query:
            raise ValueError("Send a time zone, and either forecast_days or dates.")
        first, last = date.fromisoformat(query["start_date"]), date.fromisoformat(query["end_date"])
        today = datetime.now(UTC).date()
        if not today - timedelta(93) <= first <= last <= today + timedelta(15):
            raise ValueError("Parameter 'start_date' is out of allowed range")
        days = [str(first + timedelta(offset)) for offset in range((last - first).days + 1)]
        return {"daily": {"time": days, **{name: [DAILY[name]] * len(days) for name in query["daily"].split(",")}}}
