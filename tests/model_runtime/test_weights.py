import json
import os
import subprocess
import sys

import pytest

from pawl.domain.errors import PawlError
from pawl.model_runtime.weights import fetch
from pawl.workspace.settings import Embedded
from tests.support.errors import raises_code

SPLITTERS = {"pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]}}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fill(folder, *names):
    folder.mkdir(parents=True)
    for name in names:
        (folder / name).write_text("{}")
    return folder


def test_a_file_or_a_folder_is_found_from_the_workspace(tmp_path):
    one = fill(tmp_path / "one", "a.gguf", "mmproj-a.gguf", "README.md")
    two = fill(tmp_path / "two", "a.gguf", "b.gguf")
    split = fill(tmp_path / "split", "a-00001-of-00002.gguf", "a-00002-of-00002.gguf")
    assert fetch(Embedded(source="one/a.gguf"), tmp_path) == one / "a.gguf"
    assert fetch(Embedded(source="one"), tmp_path) == one / "a.gguf"
    assert fetch(Embedded(source="two", file="b.gguf"), tmp_path) == two / "b.gguf"
    assert fetch(Embedded(source="split"), tmp_path) == split / "a-00001-of-00002.gguf"


@pytest.mark.parametrize(
    ("settings", "clue"),
    [
        ({"source": "two"}, "Choose from: large.gguf, small.gguf"),
        ({"source": "two", "file": "smal.gguf"}, "Did you mean 'small.gguf'"),
        ({"source": "two/none.gguf"}, "There is no model at"),
        ({"source": "empty"}, "holds no GGUF"),
    ],
)
def test_an_unclear_source_is_explained(tmp_path, settings, clue):
    fill(tmp_path / "two", "small.gguf", "large.gguf")
    fill(tmp_path / "empty")
    with pytest.raises(PawlError, match=clue):
        fetch(Embedded(**settings), tmp_path)


@pytest.mark.parametrize(
    ("config", "tokenizer", "clue"),
    [
        ({"model_type": "qwen3"}, SPLITTERS, "this one is 'qwen3'"),
        ({"model_type": "llama"}, {}, "tokenizer"),
        ({"model_type": "llama", "rope_scaling": {"factor": 8}}, SPLITTERS, "rotary"),
        ({"model_type": "llama"}, SPLITTERS, "no 'vocab_size'"),
    ],
)
def test_other_safetensors_are_refused_and_leave_nothing(tmp_path, cache, config, tokenizer, clue):
    folder = fill(tmp_path / "model", "model.safetensors", "tokenizer_config.json")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    with pytest.raises(PawlError, match=clue):
        fetch(Embedded(source="model"), tmp_path)
    assert {path.suffix for path in cache.rglob("*.*")} <= {".lock"}


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with raises_code(PawlError, "extra_missing", match=r"pawl-os\[local\]"):
        fetch(Embedded(source="acme/model"), tmp_path)


def test_a_cached_model_needs_no_hub_and_another_fails_clearly(tmp_path, server):
    repository = tmp_path / "hub" / "models--acme--cached"
    weights = fill(repository / "snapshots" / "abc", "a.gguf") / "a.gguf"
    (fill(repository / "refs") / "main").write_text("abc")
    script = """
from pathlib import Path
from pawl.model_runtime.weights import Embedded, fetch, hub_serves
cached, absent = Embedded(source="acme/cached"), Embedded(source="acme/absent")
print(fetch(cached, Path()), hub_serves(cached), hub_serves(absent))
fetch(absent, Path())
"""
    hub = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_ENDPOINT": server.url, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | hub, capture_output=True, text=True)
    assert done.stdout == f"{weights} True False\n"
    assert "PawlError: Cannot download acme/absent (" in done.stderr
