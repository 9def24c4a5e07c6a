"""The built-in embedder: a sentence model in ONNX form, run on the CPU."""

import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np
from langchain_core.embeddings import Embeddings

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
TOKENIZER = "tokenizer.json"
MAX_TOKENS = 128
DOWNLOAD_SECONDS = 30.0

T = TypeVar("T")
logger = logging.getLogger(__name__)
_loading = threading.Lock()


class OnnxEmbeddings(Embeddings):
    """The mean of a model's token vectors."""

    def __init__(self, weights: Path, tokenizer: Path) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the other cores are the worker's
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        settings = Tokenizer.from_file(str(tokenizer))
        settings.padding, settings.truncation = None, Truncation(max_length=MAX_TOKENS)
        self._tokenizer = settings.compile()

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        # One by one: padding wastes a CPU, and in a quantised model a vector would depend on the rest of its batch.
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text: str) -> list[float]:
        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        tokens = self._session.run(None, {name: known[name] for name in self._inputs})[0][0]
        vector: list[float] = tokens.mean(axis=0).tolist()
        return vector


def default_embedder() -> OnnxEmbeddings | None:
    """The model that SURECALL_EMBEDDER names. All agents in a process share it, or one warning that it is missing."""
    source = os.environ.get("SURECALL_EMBEDDER", "").strip() or DEFAULT_MODEL
    if source.casefold() == "none":
        return None
    with _loading:
        return _load_or_warn(source)


@cache
def _load_or_warn(source: str) -> OnnxEmbeddings | None:
    try:
        return load_embedder(source)
    except Exception as error:  # the hub, the tokenizer and the runtime share no base class
        logger.warning(
            "Routing by keywords alone: the embedder %s could not be loaded (%s). "
            "Set SURECALL_EMBEDDER to a folder that holds the model, or to 'none'.",
            source,
            str(error).partition("\n")[0],
        )
        return None


def load_embedder(source: str) -> OnnxEmbeddings:
    """Load a folder or a Hugging Face repository. Only a model that is not in the cache needs the network."""
    folder = Path(source).expanduser()
    if folder.is_dir():
        for name in WEIGHTS:
            if (folder / name).is_file():
                return OnnxEmbeddings(folder / name, folder / TOKENIZER)
        raise FileNotFoundError(f"{folder} holds none of {', '.join(WEIGHTS)}")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        files = _fetch(source, cached=True)
    except FileNotFoundError:
        files = within(DOWNLOAD_SECONDS, lambda: _fetch(source, cached=False))
    return OnnxEmbeddings(*files)


def _fetch(repository: str, cached: bool) -> tuple[Path, Path]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    tokenizer = hf_hub_download(repository, TOKENIZER, local_files_only=cached)
    for name in WEIGHTS:
        try:
            return Path(hf_hub_download(repository, name, local_files_only=cached)), Path(tokenizer)
        except EntryNotFoundError:
            continue
    raise FileNotFoundError(f"{repository} has none of {', '.join(WEIGHTS)}")


def within(seconds: float, work: Callable[[], T]) -> T:
    """Put a deadline on a call that has none. Late work goes on, so a slow download serves the next start."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    thread = threading.Thread(target=run, name="surecall-embedder", daemon=True)
    thread.start()
    thread.join(seconds)
    if not result.done():
        raise TimeoutError(f"no answer within {seconds:g} s")
    return result.result()
