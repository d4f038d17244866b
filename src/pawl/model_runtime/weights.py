"""Finds model files on disk, in the Hugging Face cache, or by downloading them."""

import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from filelock import FileLock

from pawl.domain.errors import PawlError, suggest
from pawl.domain.values import digest
from pawl.workspace.settings import Embedded

SMALL = Embedded(source="HuggingFaceTB/SmolLM2-135M-Instruct")
"""A tiny model that is good only for trying Pawl out."""
CAPABLE = Embedded(source="Qwen/Qwen3-4B-GGUF", file="Qwen3-4B-Q4_K_M.gguf")

REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.gguf)")
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_CONVERTIBLE = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
_CONVERSION = 1  # raise it when the converter's output changes, so that cached files are made anew
_HUB_PATIENCE_SECONDS = 5.0


def fetch(embedded: Embedded, root: Path) -> Path:
    """Return the path of a model's GGUF file, downloading and converting it unless it is cached."""
    try:
        local = root / os.path.expanduser(embedded.source)  # noqa: PTH111 (Path's raises on an unknown user)
        if local.is_file():
            return local
        if local.is_dir():
            return _from_folder(local, embedded)
        if REPOSITORY.fullmatch(embedded.source):
            return _from_folder(_cached(embedded) or _download(embedded), embedded)
    except OSError as error:
        raise PawlError(f"Cannot prepare {embedded.source}: {error}. Check permissions and free space.") from None
    raise PawlError(f"There is no model at {local}. Set 'source' to a GGUF file, a folder or a hub's owner/name.")


def hub_serves(embedded: Embedded) -> bool:
    """Tell, within a few seconds, whether a model is cached or can be downloaded."""
    served = threading.Event()

    def ask() -> None:
        with suppress(Exception):  # whatever went wrong, the answer is no
            if not _cached(embedded):
                hub = open_hub()
                file = embedded.file or _needed(hub.list_repo_files(embedded.source), embedded)[-1]
                hub.get_hf_file_metadata(hub.hf_hub_url(embedded.source, file), timeout=_HUB_PATIENCE_SECONDS)
            served.set()

    # The hub's client retries, and its timeouts do not cover name resolution.
    asking = threading.Thread(target=ask, daemon=True)
    asking.start()
    asking.join(_HUB_PATIENCE_SECONDS)
    return served.is_set()


def require_extra(*modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise PawlError(
                f"An embedded model needs {module}, from Pawl's extra 'local'. Install pawl-os[local], "
                "or give the model a 'base_url'.",
                code="extra_missing",
            )


def _needed(files: Iterable[str], embedded: Embedded) -> list[str]:
    """Choose the files to load from a model's folder or repository: one GGUF model, or the files to convert to one."""
    files = set(files)
    ggufs = sorted(name for name in files if name.endswith(".gguf") and "mmproj" not in name)
    models = [name for name in ggufs if _shards(name)[0] == name]
    if embedded.file in files or (embedded.file is None and len(models) == 1):
        return _shards(embedded.file or models[0])
    if embedded.file:
        raise PawlError(f"{embedded.source} has no file '{embedded.file}'. {suggest(embedded.file, models)}")
    if models:
        raise PawlError(f"{embedded.source} holds several models. Set 'file'. {suggest('', models)}")
    if files.issuperset(_CONVERTIBLE):
        return list(_CONVERTIBLE)
    raise PawlError(f"{embedded.source} holds no GGUF file. Set 'source' to a GGUF build of the model.")


def _shards(name: str) -> list[str]:
    if not (shard := _SHARD.search(name)):
        return [name]
    return [f"{name[: shard.start()]}-{number:05}-of-{shard[2]}.gguf" for number in range(1, int(shard[2]) + 1)]


def _files_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def _from_folder(folder: Path, embedded: Embedded) -> Path:
    first = _needed(_files_in(folder), embedded)[0]
    return _converted(folder) if first == _CONVERTIBLE[0] else folder / first


def _converted(folder: Path) -> Path:
    sources = [(path.resolve(), path.stat()) for path in map(folder.joinpath, _CONVERTIBLE)]
    identity = repr([_CONVERSION, *((str(path), stat.st_size, stat.st_mtime_ns) for path, stat in sources)])
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pawl" / "models"
    target = cache / f"{digest(identity)[:24]}.gguf"
    if target.exists():
        return target
    require_extra("gguf", "ml_dtypes", "safetensors")
    from pawl.model_runtime.conversion import convert

    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            partial = target.with_suffix(".partial")
            try:
                convert(folder, partial)
                with partial.open("rb") as written:
                    os.fsync(written.fileno())
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
    return target


def open_hub() -> Any:
    """Import and return the Hugging Face client, with its telemetry turned off."""
    require_extra("huggingface_hub")
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True  # the variable is read at import, which may have happened already
    return huggingface_hub


@contextmanager
def downloading(what: str, remedy: str) -> Iterator[Any]:
    """Yield the Hugging Face client, and turn any failure in the block into a `PawlError`."""
    try:
        yield open_hub()
    except PawlError:
        raise
    except Exception as error:  # the hub's client, its HTTP library and its transfer engine share no base class
        raise PawlError(f"Cannot download {what} ({summarize(error)}). {remedy}", code="download_failed") from None


def summarize(error: Exception) -> str:
    """Return the first line of an error's underlying cause, or else the name of its type."""
    cause = error.__cause__ or error
    return next(iter(str(cause).strip().splitlines()), type(cause).__name__).rstrip(".")[:300]


def _cached(embedded: Embedded) -> Path | None:
    """Return the folder of a model in the Hugging Face cache, if the whole model is there."""
    repository = Path(open_hub().constants.HF_HUB_CACHE) / f"models--{embedded.source.replace('/', '--')}"
    with suppress(OSError, PawlError):
        folder = repository / "snapshots" / (repository / "refs" / "main").read_text().strip()
        files = _files_in(folder)
        if set(files).issuperset(_needed(files, embedded)):
            return folder
    return None


def _download(embedded: Embedded) -> Path:
    remedy = "Check the name and the network, set HF_TOKEN for a gated model, or set 'source' to a local file."
    with downloading(embedded.source, remedy) as hub:
        for name in _needed(hub.list_repo_files(embedded.source), embedded):
            if name == _CONVERTIBLE[-1]:
                _check_convertible(embedded)
            path = Path(hub.hf_hub_download(embedded.source, name))
    return path.parents[name.count("/")]


def _check_convertible(embedded: Embedded) -> None:
    """Check from a model's small files that it can be converted, before its weights are downloaded."""
    require_extra("gguf", "ml_dtypes", "safetensors")
    from pawl.model_runtime.conversion import describe

    describe(Path(open_hub().hf_hub_download(embedded.source, _CONVERTIBLE[0], local_files_only=True)).parent)
