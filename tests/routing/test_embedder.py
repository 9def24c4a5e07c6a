import os
import socket
import subprocess
import sys
import threading
from dataclasses import replace

import pytest
from huggingface_hub import hf_hub_download

from surecall.routing import RouteQuery, Router
from surecall.routing.embedder import DEFAULT_MODEL, TOKENIZER


async def test_a_restart_embeds_only_what_changed(cards, topics, offered):
    await Router(embeddings=topics()).compile(cards)
    again = topics()
    assert await offered("umbrella", router=Router(embeddings=again), limit=1) == ["get_weather"]
    assert again.documents == []
    await Router(embeddings=again).compile([replace(cards[-1], description="Post a letter."), *cards[:-1]])
    assert again.documents == ["send email: Post a letter."]


async def test_another_embedder_of_the_same_class_has_its_own_vectors(cards, topics, offered):
    await Router(embeddings=topics()).compile(cards)
    other = topics()
    other.topics.reverse()
    assert await offered("umbrella", router=Router(embeddings=other), limit=1) == ["get_weather"]


async def test_a_corrupt_cache_is_rebuilt(cards, topics, cache):
    await Router(embeddings=topics()).compile(cards)
    (cache / "routing" / "vectors.db").write_bytes(b"not a database" * 100)
    first, second = topics(), topics()
    for embeddings in first, second:
        await Router(embeddings=embeddings).compile(cards)
    assert first.documents
    assert second.documents == []


async def test_an_unwritable_cache_is_done_without(topics, cache, offered):
    cache.write_text("a file in the folder's place")
    assert await offered("umbrella", router=Router(embeddings=topics()), limit=1) == ["get_weather"]


async def test_an_embedder_that_cannot_index_warns_and_keeps_its_secret(topics, offered, warned):
    class Refused(topics):
        def embed_documents(self, texts):
            raise PermissionError("bad key sk-123")

    assert await offered("weather", router=Router(embeddings=Refused()), limit=1) == ["get_weather"]
    assert warned() == ["Routing by keywords alone: the embedder failed (PermissionError)."]


@pytest.mark.parametrize("fault", ["raises", "hangs", "nan", "shape"])
async def test_a_failing_embedder_warns_once_and_may_come_back(cards, topics, warned, monkeypatch, fault):
    embeddings, release = topics(), threading.Event()
    compiled = await Router(embeddings=embeddings).compile(cards)
    faults = {
        "raises": lambda text: 1 / 0,
        "hangs": lambda text: release.wait(10),
        "nan": lambda text: [float("nan")] * 6,
        "shape": lambda text: [1.0],
    }
    monkeypatch.setattr("surecall.routing.index.REST_SECONDS", 0)
    with monkeypatch.context() as broken:
        broken.setattr("surecall.routing.index.QUERY_SECONDS", 0.05)
        broken.setattr(embeddings, "embed_query", faults[fault])
        for _ in range(2):
            assert (await compiled.route(RouteQuery("weather"))).offers[0].tool == "get_weather"
    release.set()
    assert len(warned()) == 1
    assert (await compiled.route(RouteQuery("umbrella"))).offers[0].tool == "get_weather"


async def test_a_missing_model_warns_once_for_all_agents(offered, warned, tmp_path, monkeypatch):
    monkeypatch.setenv("SURECALL_EMBEDDER", str(tmp_path))
    for _ in range(2):
        assert await offered("weather", limit=1) == ["get_weather"]
    [warning] = warned()
    assert str(tmp_path) in warning


def load_with_a_silent_hub(**environment):
    code = "from surecall.routing import embedder as e; e.DOWNLOAD_SECONDS = 0.5; print(bool(e.default_embedder()))"
    with socket.create_server(("127.0.0.1", 0)) as hub:
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}", "NO_PROXY": "127.0.0.1"}
        environment |= {"HF_HUB_OFFLINE": "0", "SURECALL_EMBEDDER": ""}
        command = [sys.executable, "-c", code]
        return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=60)


def test_a_hanging_download_is_given_up(tmp_path):
    result = load_with_a_silent_hub(HF_HUB_CACHE=str(tmp_path))
    assert result.stdout == "False\n"
    assert "no answer within 0.5 s" in result.stderr


@pytest.mark.live
async def test_the_built_in_embedder(offered, warned, monkeypatch):
    monkeypatch.delenv("SURECALL_EMBEDDER")
    assert await offered("will I need an umbrella?", limit=1) == ["get_weather"]
    assert load_with_a_silent_hub().stdout == "True\n"
    monkeypatch.setenv("SURECALL_EMBEDDER", os.path.dirname(hf_hub_download(DEFAULT_MODEL, TOKENIZER)))
    assert await offered("is it going to snow?", limit=1) == ["get_weather"]
    assert await offered("我想退款") == await offered("我想退款", router=Router(embeddings=None))
    assert warned() == []
