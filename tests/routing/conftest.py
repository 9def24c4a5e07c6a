import logging

import pytest
from langchain_core.embeddings import Embeddings

from surecall.routing import RouteQuery, Router, ToolCard

TOPICS = [
    ["refund", "reimburse", "money back"],
    ["weather", "umbrella", "rain"],
    ["email", "write to"],
    ["order", "parcel"],
    ["flight", "plane"],
]
CHINESE = ["退款", "天气", "邮件", "订单", "航班"]


class Topics(Embeddings):
    """One dimension a topic. Like a real English-only model, it sees no difference between Chinese texts."""

    def __init__(self, chinese=False):
        self.topics = [[*words, word] if chinese else words for words, word in zip(TOPICS, CHINESE, strict=True)]
        self.documents = []
        self.queries = []

    def vector(self, text):
        return [0.1, *(float(any(word in text.lower() for word in words)) for words in self.topics)]

    def embed_documents(self, texts):
        self.documents += texts
        return [self.vector(text) for text in texts]

    def embed_query(self, text):
        self.queries.append(text)
        return self.vector(text)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("surecall.routing.cache.cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setenv("SURECALL_EMBEDDER", "none")
    return tmp_path / "cache"


@pytest.fixture
def topics():
    return Topics


@pytest.fixture
def cards():
    return [
        *(ToolCard(f"ledger_{number}", f"Read page {number} of the ledger.", {}) for number in range(30)),
        ToolCard("lookUpOrder", "Show the status of an order.", {}, requests=["我的订单到哪了"], group="shop"),
        ToolCard("refund_order", "Refund a customer's order.", {}, requests=["我要退款"], group="shop"),
        ToolCard("refund_flight", "Refund a customer's flight ticket.", {}, group="travel"),
        ToolCard("get_weather", "Get the weather forecast for a city.", {}, group="travel"),
        ToolCard("send_email", "Send an email to a colleague.", {}),
    ]


@pytest.fixture
def offered(cards):
    async def offered(request, *, router=None, tools=cards, model=None, **query):
        compiled = await (router or Router()).compile(tools, model)
        return [offer.tool for offer in (await compiled.route(RouteQuery(request, **query))).offers]

    return offered


@pytest.fixture
def warned(caplog):
    return lambda: [
        record.getMessage()
        for record in caplog.records
        if record.name.startswith("surecall") and record.levelno >= logging.WARNING
    ]
