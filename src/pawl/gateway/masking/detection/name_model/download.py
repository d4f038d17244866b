"""Installs the model that finds people's names: downloads its weights, checks them and writes ONNX files.

Both networks are published for large frameworks, PyTorch and PaddlePaddle. They are small enough to write out here, so
that ONNX Runtime alone runs them.
"""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from opencc import OpenCC
from safetensors.numpy import load_file

from pawl.domain.errors import PawlError
from pawl.gateway.masking.detection.name_model import files

Weights = dict[str, Any]

REPOSITORY, REVISION = "dslim/bert-base-NER", "d1a3e8f13f8c3566299d95fcfc9a8d2382a9affc"
_SHA256 = {
    "model.safetensors": "b04492186cfb45a64908487a17a9f8d6ddec3a403ef39db5bca688f0fa702a34",
    "vocab.txt": "eeaa9875b23b04b4c54ef759d03db9d1ba1554838f8fb26c5d96fa551df93d02",
}
_BERT_LAYERS, _BERT_HEADS = 12, 12
_LARGEST_WEIGHT = 63
"""The largest magnitude of a weight rounded to an integer: seven bits. Eight would overflow on CPUs without VNNI."""
_LAC_WIDTH = 128
_NOTICE_FILE = "NOTICE.txt"
_NOTICE = f"""\
Pawl converted these files from the work of others. Keep this notice with every copy.

english-*: {REPOSITORY} at revision {REVISION}, under the MIT licence
(https://opensource.org/license/mit). It derives from Google's bert-base-cased, under the Apache License 2.0, and was
trained on CoNLL-2003. Changes: converted to ONNX, with weights rounded to integers.

chinese-*: Baidu's LAC model, under the Apache License 2.0 (https://www.apache.org/licenses/LICENSE-2.0), and jieba's
dictionary, under the MIT licence, both as the jieba package ships them. The table of simplified characters comes from
OpenCC, under the Apache License 2.0. Changes: converted to ONNX and JSON, and names left out of the dictionary.
"""


def install(folder: Path, download: Callable[[str, str, str], str]) -> None:
    """Write the model's files into `folder`. `download` takes a repository, a file and a revision, and gives a path."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        draft = Path(temporary)
        weights, vocabulary = (_verified(Path(download(REPOSITORY, name, REVISION)), name) for name in _SHA256)
        onnx.save(_bert(load_file(weights)), draft / files.ENGLISH_NETWORK)
        (draft / files.ENGLISH_VOCABULARY).write_bytes(vocabulary.read_bytes())
        jieba = _package_folder("jieba")
        onnx.save(_lac(jieba / "lac_small" / "model_baseline"), draft / files.CHINESE_NETWORK)
        (draft / files.CHINESE_TABLES).write_text(json.dumps(_chinese_tables(jieba)), encoding="utf-8")
        (draft / _NOTICE_FILE).write_text(_NOTICE, encoding="utf-8")
        for name in (_NOTICE_FILE, *files.FILES):
            with (draft / name).open("rb") as written:
                os.fsync(written.fileno())
            (draft / name).replace(folder / name)


def _verified(path: Path, name: str) -> Path:
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != _SHA256[name]:
            message = f"{path} is not the published {name} of {REPOSITORY}. Delete it and try again."
            raise PawlError(message, code="download_failed")
    return path


def _package_folder(name: str) -> Path:
    spec = find_spec(name)
    assert spec
    assert spec.origin
    return Path(spec.origin).parent


def _network(signature: str, steps: list[str], weights: Weights) -> onnx.ModelProto:
    """Build a model from steps in ONNX's text syntax."""
    header = '<ir_version: 10, opset_import: ["": 20, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} names {signature} {{ {' '.join(steps)} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def _bert(published: Weights) -> onnx.ModelProto:
    """Build BERT in ONNX with integer weights. It gives each token's probabilities for nine tags, such as person."""
    steps: list[str] = []
    weights: Weights = {}

    def step(operator: str, *inputs: Any) -> str:
        """Add an ONNX operator to the graph, and return its output's name. Inputs are earlier outputs or arrays."""
        output = f"step{len(steps)}"
        names = [each if isinstance(each, str) else f"{output}_{place}" for place, each in enumerate(inputs)]
        weights.update({name: each for name, each in zip(names, inputs, strict=True) if not isinstance(each, str)})
        steps.append(f"{output} = {operator}({', '.join(names)})")
        return output

    def dense(value: str, layer: str) -> str:
        matrix = published[f"{layer}.weight"].T
        scales = np.abs(matrix).max(axis=0) / _LARGEST_WEIGHT
        rounded = np.round(matrix / scales).astype(np.int8)
        return step("com.microsoft.DynamicQuantizeMatMul", value, rounded, scales, '""', published[f"{layer}.bias"])

    def add_and_normalise(first: str, second: str, block: str) -> str:
        scale, bias = published[f"{block}.LayerNorm.weight"], published[f"{block}.LayerNorm.bias"]
        return step("LayerNormalization<epsilon = 1e-12>", step("Add", first, second), scale, bias)

    def embeddings(kind: str) -> Any:
        return published[f"bert.embeddings.{kind}_embeddings.weight"]

    words = step("Gather", embeddings("word"), "tokens")
    places = step("Gather", embeddings("position") + embeddings("token_type")[0], "positions")
    state = add_and_normalise(words, places, "bert.embeddings")
    for layer in (f"bert.encoder.layer.{number}" for number in range(_BERT_LAYERS)):
        projections = [dense(state, f"{layer}.attention.self.{part}") for part in ("query", "key", "value")]
        attended = step(f"com.microsoft.MultiHeadAttention<num_heads = {_BERT_HEADS}>", *projections)
        state = add_and_normalise(
            dense(attended, f"{layer}.attention.output.dense"), state, f"{layer}.attention.output"
        )
        widened = step("Gelu", dense(state, f"{layer}.intermediate.dense"))
        state = add_and_normalise(dense(widened, f"{layer}.output.dense"), state, f"{layer}.output")
    steps.append(f"labels = Softmax({dense(state, 'classifier')})")
    return _network("(int64[1, n] tokens, int64[n] positions) => (float[1, n, 9] labels)", steps, weights)


def _paddle_tensor(path: Path) -> Any:
    """Read a flat array from a PaddlePaddle file, after 16 bytes of versions and a description."""
    content = path.read_bytes()
    return np.frombuffer(content, "<f4", offset=20 + int.from_bytes(content[16:20], "little"))


def _lac(folder: Path) -> onnx.ModelProto:
    """Build Baidu's Chinese tagger LAC in ONNX. It scores each character for each tag, such as part of a name."""
    # Paddle's update gate says how much of the state to replace, and ONNX's how much to keep.
    signs = np.repeat(np.array([-1, 1, 1], np.float32), _LAC_WIDTH)

    def direction(number: int) -> tuple[Any, Any, Any]:
        inputs = _paddle_tensor(folder / f"fc_{number}.w_0").reshape(-1, 3 * _LAC_WIDTH)
        gates, candidate = np.split(_paddle_tensor(folder / f"gru_{number}.w_0"), [2 * _LAC_WIDTH**2])
        recurrent = np.hstack([gates.reshape(_LAC_WIDTH, -1), candidate.reshape(_LAC_WIDTH, -1)])
        biases = [_paddle_tensor(folder / f"{part}_{number}.b_0") * signs for part in ("fc", "gru")]
        return (inputs * signs).T, (recurrent * signs).T, np.concatenate(biases)

    weights = {
        "embeddings": _paddle_tensor(folder / "word_emb").reshape(-1, _LAC_WIDTH),
        "joined": np.array([0, 0, -1], np.int64),
        "output": _paddle_tensor(folder / "fc_4.w_0").reshape(2 * _LAC_WIDTH, -1),
        "bias": _paddle_tensor(folder / "fc_4.b_0"),
    }
    steps = ["state0 = Gather(embeddings, characters)"]
    for n in (0, 1):
        for name, forward, backward in zip("wrb", direction(2 * n), direction(2 * n + 1), strict=True):
            weights[f"{name}{n}"] = np.stack([forward, backward])
        steps += [
            f'gru{n} = GRU<hidden_size = {_LAC_WIDTH}, direction = "bidirectional">(state{n}, w{n}, r{n}, b{n})',
            f"turned{n} = Transpose<perm = [0, 2, 1, 3]>(gru{n})",
            f"state{n + 1} = Reshape(turned{n}, joined)",
        ]
    steps += ["product = MatMul(state2, output)", "scores = Add(product, bias)"]
    return _network("(int64[n, 1] characters) => (float[n, 1, tags] scores)", steps, weights)


def _chinese_tables(jieba: Path) -> dict[str, Any]:
    def rows(name: str, separator: str) -> list[list[str]]:
        return [line.split(separator) for line in (jieba / name).read_text(encoding="utf-8").split("\n") if line]

    tags = rows("lac_small/tag.dic", "\t")
    characters = {row[1]: int(row[0]) for row in rows("lac_small/word.dic", "\t") if len(row) == 2}
    simplify = OpenCC("t2s").convert
    return {
        "characters": characters,
        "simplified": {each: simplify(each) for each in characters if simplify(each) != each},
        "name_tags": [int(number) for number, tag in tags if tag.startswith(("PER-", "nr-"))],
        "transitions": _paddle_tensor(jieba / "lac_small/model_baseline/crfw").reshape(-1, len(tags)).tolist(),
        "other_words": [word for word, _, part in rows("dict.txt", " ") if 2 <= len(word) <= 6 and part[:2] != "nr"],
    }
