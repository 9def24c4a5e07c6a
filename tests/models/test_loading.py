import subprocess
import sys

import pytest

from surecall.models import load_model
from surecall.models.quirks import Quirks, quirks_of
from surecall.protocol.errors import SurecallError
from surecall.testing import ScriptedModel
from tests.models.conversation import ask, failure_of


def test_loading_imports_no_provider_library():
    code = (
        "import sys; from surecall.models import load_model\n"
        "[load_model(name) for name in ('openai:a', 'anthropic:a', 'ollama:a', 'local')]\n"
        "print(*{'openai', 'anthropic', 'langchain_core', 'rattler', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_names_and_models():
    scripted = ScriptedModel()
    assert load_model(scripted) is scripted
    assert load_model(" Ollama: qwen3:8b\n").name == "ollama:qwen3:8b"
    assert [load_model(name).name for name in ("local", "local:Org/Tiny-1.5")] == ["local", "local:Org/Tiny-1.5"]


@pytest.mark.parametrize("model", ["gpt-4o", "openai:", "openai", "", "cohere:x", "local:../x", "local:tiny", 3])
def test_a_bad_name_lists_the_forms(model):
    with pytest.raises(SurecallError, match="local:ORG/NAME"):
        load_model(model)


@pytest.mark.parametrize(
    ("model", "settings", "words"),
    [
        ("openai:a", {}, "Set OPENAI_API_KEY"),
        ("openai:a", {"OPENAI_BASE_URL": "", "OPENAI_API_KEY": " "}, "Set OPENAI_API_KEY"),
        ("anthropic:a", {}, "Set ANTHROPIC_API_KEY"),
        ("deepseek:a", {"OPENAI_API_KEY": "for-another"}, "Set DEEPSEEK_API_KEY"),
        ("openai:a", {"OPENAI_API_KEY": "“quoted”"}, "OPENAI_API_KEY holds a character"),
        ("openai:a", {"OPENAI_BASE_URL": "localhost:8000"}, "OPENAI_BASE_URL is not a URL"),
        ("ollama:a", {"OLLAMA_HOST": "localhost:port"}, "OLLAMA_HOST is not a URL"),
        ("ollama:a", {"OLLAMA_CONTEXT_LENGTH": "8k"}, "number of tokens"),
    ],
)
async def test_open_names_the_wrong_setting(monkeypatch, model, settings, words):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SurecallError, match=words):
        await load_model(model).open()


async def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    monkeypatch.setitem(sys.modules, "anthropic", None)
    error = await failure_of(load_model("anthropic:a"))
    assert (error.kind, "surecall[anthropic]" in str(error)) == ("final", True)


@pytest.mark.parametrize("dialect", ["deepseek", "ollama"])
async def test_openai_settings_reach_no_other_provider(serve, monkeypatch, dialect):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: private\nAuthorization: Bearer private")
    provider, model = await serve("Hi", dialect=dialect)
    await model.complete(ask())
    assert "private" not in str(provider.headers)
    assert "Bearer" in str(provider.headers)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434/v1"),
        ("box", "http://box:11434/v1"),
        (":8080", "http://127.0.0.1:8080/v1"),
        ("[::1]", "http://[::1]:11434/v1"),
        ("https://box/v1/", "https://box/v1"),
    ],
)
def test_ollama_host_in_ollamas_own_spellings(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert load_model("ollama:a")._address() == ("OLLAMA_HOST", url)


async def test_ollamas_context_is_small_unless_set(serve, monkeypatch):
    assert (await serve(dialect="ollama"))[1].context_tokens == 4096
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "32768")
    assert (await serve(dialect="ollama"))[1].context_tokens == 32768


def test_quirks_apply_to_their_models_only():
    assert quirks_of("openai:qwen3") == Quirks()
    assert quirks_of("openai:gemini-2.5-flash") == Quirks(simple_schemas=True)
    assert quirks_of("openai:deepseek-v4") == quirks_of("deepseek:anything") != Quirks()
    names = ["opus-5-5", "haiku-5-5", "fable-5-2", "opus-5", "fable-5", "opus-4-5-20251101", "fable-5-20260609"]
    assert [quirks_of(f"anthropic:claude-{name}").binds_thinking for name in names] == [True] * 3 + [False] * 4
