"""Turns SmolLM3's safetensors into an 8-bit GGUF file, which Ollama runs but cannot make: `convert.py FOLDER FILE`.

It is a program so that it can be interrupted. It holds one tensor in memory at a time.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Q8, F32 = gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.F32
STORED_TYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}  # numpy has no bfloat16
ROWS_AT_ONCE = 4096


def convert(folder: Path, target: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    partial = target.with_suffix(".part")
    writer = gguf.GGUFWriter(partial, "smollm3")
    _describe_model(writer, config)
    _describe_tokenizer(writer, folder, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.SMOLLM3, config["num_hidden_layers"])
    tensors = {str(names.get_name(name, try_suffixes=[".weight"])): each for name, each in _tensors(folder)}
    for name, tensor in tensors.items():
        kind = Q8 if tensor.ndim == 2 else F32
        size = int(np.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind)))
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    for number, (name, tensor) in enumerate(tensors.items(), 1):
        if count := heads.get(name.split(".")[-2]):  # GGUF keeps the two halves of a rotary pair side by side
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        writer.write_tensor_data(_quantized(tensor) if tensor.ndim == 2 else _as_floats(tensor))
        print(f"converted {number} of {len(tensors)} tensors", flush=True)
    writer.close()
    partial.replace(target)


def _tensors(folder: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    """A safetensors file is the length of its header, that header as JSON, and the bytes."""
    for file in sorted(folder.glob("*.safetensors")):
        content = np.memmap(file, mode="r")
        start = 8 + int.from_bytes(content[:8].tobytes(), "little")
        for name, entry in json.loads(content[8:start].tobytes()).items():
            if name != "__metadata__":
                begin, end = (start + offset for offset in entry["data_offsets"])
                yield name, np.asarray(content[begin:end]).view(STORED_TYPES[entry["dtype"]]).reshape(entry["shape"])


def _as_floats(tensor: NDArray[Any]) -> NDArray[np.float32]:
    return (tensor.astype(np.uint32) << 16).view(np.float32) if tensor.dtype.kind == "u" else tensor.astype(np.float32)


def _quantized(matrix: NDArray[Any]) -> NDArray[Any]:
    parts = (matrix[row : row + ROWS_AT_ONCE] for row in range(0, len(matrix), ROWS_AT_ONCE))
    return np.concatenate([gguf.quantize(_as_floats(part), Q8) for part in parts])


def _describe_model(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_vocab_size(config["vocab_size"])


def _describe_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokens = {number: (text, gguf.TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    listed = [tokens.get(number, (f"[PAD{number}]", gguf.TokenType.UNUSED)) for number in range(config["vocab_size"])]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smaug-bpe")  # Llama 3's way to split text
    writer.add_token_list([text for text, _ in listed])
    writer.add_token_types([kind for _, kind in listed])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
