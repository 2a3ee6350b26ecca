"""`convert` turns a dense Granite 4 model, as Hugging Face has it, into the GGUF file that llama.cpp reads."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  Teaches numpy the weights' type, bfloat16.
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

INPUTS = ("config.json", "tokenizer.json", "chat_template.jinja", "model.safetensors")
EIGHT_BITS = gguf.GGMLQuantizationType.Q8_0

Weights = NDArray[np.float32]


def convert(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "granite")
    _add_shape(writer, config)
    _add_tokenizer(writer, json.loads((source / "tokenizer.json").read_bytes()), config)
    writer.add_chat_template((source / "chat_template.jinja").read_text("utf-8"))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GRANITE, config["num_hidden_layers"])
    for name, weights in _tensors(source / "model.safetensors", config):
        gguf_name = f"{names[name.removesuffix('.weight')]}.weight"
        if weights.ndim == 1:  # llama.cpp wants the norms in full precision.
            writer.add_tensor(gguf_name, weights)
        else:
            writer.add_tensor(gguf_name, gguf.quantize(weights, EIGHT_BITS), raw_dtype=EIGHT_BITS)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["shared_intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], config: dict[str, Any]) -> None:
    vocabulary = tokenizer["model"]["vocab"]
    types = [gguf.TokenType.NORMAL] * len(vocabulary)
    for added in tokenizer["added_tokens"]:
        types[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")  # llama.cpp's name for the pattern with which Granite splits text.
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types(types)
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _tensors(file: Path, config: dict[str, Any]) -> Iterator[tuple[str, Weights]]:
    """The weights, named and laid out as in a Llama model."""
    with safe_open(file, "numpy") as stored:
        for name in stored.offset_keys():
            weights = stored.get_tensor(name).astype(np.float32)
            if "q_proj" in name:
                yield name, _pair_rotated_rows(weights, config["num_attention_heads"])
            elif "k_proj" in name:
                yield name, _pair_rotated_rows(weights, config["num_key_value_heads"])
            elif "shared_mlp.input_linear" in name:
                for part, half in zip(("mlp.gate_proj", "mlp.up_proj"), np.split(weights, 2), strict=True):
                    yield name.replace("shared_mlp.input_linear", part), half
            else:
                yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), weights


def _pair_rotated_rows(weights: Weights, heads: int) -> Weights:
    # To encode a position, Hugging Face rotates a head's first half against its second, and llama.cpp each row
    # against its neighbour.
    first, second = np.split(np.arange(len(weights)).reshape(heads, -1), 2, axis=1)
    return weights[np.stack([first, second], axis=-1).ravel()]
