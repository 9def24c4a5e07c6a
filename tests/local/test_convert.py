import json

import gguf
import numpy as np

from surecall.local.convert import convert

CONFIG = {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 64, "vocab_size": 5, "eos_token_id": 3}
CONFIG |= {"num_attention_heads": 8, "num_key_value_heads": 2, "max_position_embeddings": 99}
CONFIG |= {"rms_norm_eps": 1e-6, "rope_theta": 5e6}
TOKENIZER = {
    "model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
    "added_tokens": [{"id": 3, "content": "<|im_end|>", "special": True}],
}


def save_as_bfloat16(path, tensors):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, tensor in tensors.items():
        content = (tensor.astype("<f4").view("<u4") >> 16).astype("<u2").tobytes()
        header[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": [len(data), len(data) + len(content)]}
        data += content
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def test_weights_and_tokens_survive_the_conversion(tmp_path):
    rows = np.arange(8.0)[:, None] * np.ones(32)
    attention = {f"model.layers.0.self_attn.{part}_proj.weight": rows for part in "kv"}
    save_as_bfloat16(tmp_path / "1.safetensors", attention)
    save_as_bfloat16(tmp_path / "2.safetensors", {"model.norm.weight": np.full(32, -1.5)})
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    (tmp_path / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    convert(tmp_path, tmp_path / "model.gguf")

    reader = gguf.GGUFReader(tmp_path / "model.gguf")
    found = {each.name: gguf.dequantize(each.data, each.tensor_type) for each in reader.tensors}
    assert found["blk.0.attn_v.weight"][:, 0].round(1).tolist() == list(range(8))
    assert found["blk.0.attn_k.weight"][:, 0].round(1).tolist() == [0, 2, 1, 3, 4, 6, 5, 7]
    assert found["output_norm.weight"].tolist() == [-1.5] * 32
    assert reader.fields["tokenizer.ggml.tokens"].contents() == ["a", "b", "ab", "<|im_end|>", "[PAD4]"]
    assert reader.fields["tokenizer.ggml.merges"].contents() == ["a b"]
