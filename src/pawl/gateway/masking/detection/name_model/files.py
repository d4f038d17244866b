"""Locates the files of the model that finds people's names, and checks that it can run, with no heavy imports."""

import sys
from importlib.util import find_spec
from pathlib import Path

from pawl.domain.errors import PawlError
from pawl.workspace.sections.masking import PresidioSettings

ENGLISH_NETWORK, ENGLISH_VOCABULARY = "english-1.onnx", "english-1.txt"
CHINESE_NETWORK, CHINESE_TABLES = "chinese-1.onnx", "chinese-1.json"
FILES = (ENGLISH_NETWORK, ENGLISH_VOCABULARY, CHINESE_NETWORK, CHINESE_TABLES)
"""The model's file names. Raise the version in them when the conversion changes, so old files are not used."""

DESCRIPTION = "dslim/bert-base-NER for English and Baidu's LAC for Chinese"
INSTALL_EXTRA = "pip install 'pawl-os[presidio]'"
DOWNLOAD = "pawl masking download"

_RUNTIME = ("numpy", "onnxruntime", "tokenizers")


def default_folder() -> Path:
    """Return the name-finding model's default folder: in Pawl's Python environment, which all its users can read."""
    return Path(sys.prefix) / "share" / "pawl" / "name-model"


def is_complete(folder: Path) -> bool:
    return all((folder / name).is_file() for name in FILES)


def is_installed() -> bool:
    """Tell whether the model that finds people's names is in its default folder, and its libraries are installed."""
    return is_complete(default_folder()) and all(map(find_spec, _RUNTIME))


def require_modules(*modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        message = f"The name model needs {', '.join(missing)}. Run: {INSTALL_EXTRA} && {DOWNLOAD}"
        raise PawlError(message, code="extra_missing")


def locate(settings: PresidioSettings, root: Path) -> Path:
    """Return the model's folder. Raises `PawlError` if it or a library is missing, and never downloads."""
    require_modules(*_RUNTIME)
    folder = default_folder() if settings.model is None else root / settings.model
    if is_complete(folder):
        return folder
    if settings.model is None:
        message = f"masking.presidio is set, but the name model is not installed in {folder}. Run: {DOWNLOAD}"
        raise PawlError(message, code="name_model_missing")
    raise PawlError(
        f"masking.presidio.model is '{settings.model}', which is not a folder with the name model. spaCy's models "
        f"cannot be used. Remove 'model' and run `{DOWNLOAD}`, or name a folder that `{DOWNLOAD} --to` has filled.",
        code="name_model_missing",
    )
