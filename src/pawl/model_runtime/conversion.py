"""Converts SmolLM2-style safetensors to GGUF, so that the small model can come from its publisher.

Importing this module needs the extra `local`.
"""

import json
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 (teaches numpy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from pawl.domain.errors import PawlError
from pawl.domain.values import JsonObject

_REMEDY = "Set 'source' to a GGUF build of the model."
_QUANTISED = gguf.GGMLQuantizationType.Q8_0


def describe(folder: Path) -> tuple[JsonObject, JsonObject]:
    """Read a model's configuration and tokenizer. Raises `PawlError` if the model cannot be converted."""
    config, tokenizer = _read(folder / "config.json"), _read(folder / "tokenizer.json")
    if (architecture := config.get("model_type")) != "llama":
        raise PawlError(f"Pawl converts only SmolLM2-style llama models, and this one is '{architecture}'. {_REMEDY}")
    # GGUF names the way that text is split, and a wrong name yields nonsense without an error.
    splitters = [step.get("type") for step in (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())]
    scaled = (
        config.get("rope_scaling") or (config.get("rope_parameters") or {}).get("rope_type", "default") != "default"
    )
    if splitters != ["Digits", "ByteLevel"] or scaled:
        raise PawlError(f"This llama model's tokenizer or rotary scaling differs from SmolLM2's. {_REMEDY}")
    return config, tokenizer


def convert(folder: Path, target: Path) -> None:
    config, tokenizer = describe(folder)
    writer = gguf.GGUFWriter(target, "llama")
    try:
        _add_shape(writer, config)
        _add_tokenizer(writer, config, tokenizer)
        writer.add_chat_template(_read(folder / "tokenizer_config.json")["chat_template"])
        _add_tensors(writer, config, folder / "model.safetensors")
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    except KeyError as missing:
        raise PawlError(f"Cannot convert the model in {folder}: it has no {missing}. {_REMEDY}") from None
    except (SafetensorError, ValueError, TypeError) as error:
        raise PawlError(f"Cannot convert the model in {folder} ({error}). {_REMEDY}") from None
    finally:
        writer.close()


def _read(path: Path) -> JsonObject:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise PawlError(f"{path} is not a JSON object. Download it again.") from None


def _add_shape(writer: gguf.GGUFWriter, config: JsonObject) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base((config.get("rope_parameters") or config)["rope_theta"])


def _add_tokenizer(writer: gguf.GGUFWriter, config: JsonObject, tokenizer: JsonObject) -> None:
    tokens = {number: (text, gguf.TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    table = [tokens.get(number, (f"[PAD{number}]", gguf.TokenType.UNUSED)) for number in range(config["vocab_size"])]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([text for text, _ in table])
    writer.add_token_types([kind for _, kind in table])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _add_tensors(writer: gguf.GGUFWriter, config: JsonObject, weights: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    with safe_open(weights, framework="numpy") as tensors:
        for source in tensors.offset_keys():
            if (name := names.get_name(source, try_suffixes=(".weight",))) is None:
                raise ValueError(f"unknown tensor {source}")
            tensor = tensors.get_tensor(source).astype(np.float32)
            if count := heads.get(source.split(".")[-2]):
                tensor = _interleave(tensor, count)
            if tensor.ndim == 2 and tensor.shape[1] % gguf.GGML_QUANT_SIZES[_QUANTISED][0] == 0:
                writer.add_tensor(name, gguf.quantize(tensor, _QUANTISED), raw_dtype=_QUANTISED)
            else:
                writer.add_tensor(name, tensor)


def _interleave(projection: NDArray[Any], heads: int) -> NDArray[Any]:
    """Reorder attention weights for llama.cpp, whose rotary embedding pairs adjacent dimensions, not two halves."""
    return projection.reshape(heads, 2, -1, projection.shape[1]).swapaxes(1, 2).reshape(projection.shape)
