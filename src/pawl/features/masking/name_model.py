"""Installing the model that detects personal names, and describing what a workspace masks."""

import time
from pathlib import Path

from pawl.domain.errors import PawlError
from pawl.gateway.masking.detection.name_model import files
from pawl.gateway.masking.detection.name_model.finder import NameFinder
from pawl.model_runtime.weights import downloading
from pawl.workspace.model import Workspace

SETTINGS = """\
masking:
  presidio: true  # A model finds names in free text. It reads a few thousand characters a second.
  restrict: []    # Tools and the requester get names and street addresses. Models and the journal do not.
"""
"""The lines that turn on the name-detection model in pawl.yaml."""

_PROBES = {"Yesterday Margaret Wilson sent it back.": "Margaret Wilson", "昨天王建国把货退了。": "王建国"}


def download_name_model(folder: Path | None = None) -> Path:
    """Download and convert the name-detection model, and return its folder: by default in Pawl's environment."""
    files.require_modules("huggingface_hub", "jieba", "numpy", "onnx", "opencc", "safetensors")
    from pawl.gateway.masking.detection.name_model.download import install

    folder = folder or files.default_folder()
    try:
        install(folder, _download)
    except OSError as error:
        remedy = "Use the account that installed Pawl, or choose a folder with --to."
        raise PawlError(f"The name model cannot be written to {folder}: {error.strerror}. {remedy}") from None
    return folder


def _download(repository: str, name: str, revision: str) -> str:
    remedy = "Check the network, or run this with --to on another machine and copy the folder."
    with downloading(f"{name} of {repository}", remedy) as hub:
        return str(hub.hf_hub_download(repository, name, revision=revision))


def describe_masking(workspace: Workspace) -> str:
    """Describe which kinds of value are masked, with the workspace's own regions, patterns and word lists."""
    masking = workspace.settings.masking
    parts = {
        "Detects": masking.kinds,
        "Phone numbers without a country code:": ("mainland China", "North America", *masking.regions),
        "Patterns:": [entry.kind for entry in masking.patterns],
        "Word lists:": [
            f"{entry.kind} ({entry.file or f'{len(entry.words)} in pawl.yaml'})" for entry in masking.words
        ],
        "Tools and the requester get:": sorted(workspace.unrestricted),
        "Left readable for the model:": [
            f"{kind} in {name}"
            for name, agent in workspace.agents.items()
            for kind, treatment in agent.masking.items()
            if treatment == "pass"
        ],
    }
    return " ".join(f"{heading} {', '.join(items)}." for heading, items in parts.items() if items)


def examine_name_model(workspace: Workspace) -> tuple[bool, str]:
    """Test the name-detection model on a sentence in each language, or say how to turn it on."""
    settings = workspace.settings.masking.presidio
    if not (settings and "name" in settings.kinds):
        steps = "" if files.is_installed() else f"run `{files.INSTALL_EXTRA}` and `{files.DOWNLOAD}`, then "
        return True, (
            "Off, so a name in free text is found only by a title or a cue. "
            f"To turn it on, {steps}set `presidio: true` and `restrict: []` under `masking`."
        )
    try:
        finder, began = NameFinder(settings, workspace.root), time.monotonic()
        found = [text[start:end] for text in _PROBES for start, end in finder.find(text)]
    except PawlError as error:
        return False, str(error)
    if found != list(_PROBES.values()):
        return False, f"The model in {finder.folder} missed a name that it should find. Run `{files.DOWNLOAD}` again."
    return True, f"On: {files.DESCRIPTION}, in {finder.folder}. It answered in {time.monotonic() - began:.1f} s."
