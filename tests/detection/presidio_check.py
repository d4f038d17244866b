"""Real Presidio and a real model. The ordinary suite does not collect this file; scripts/test-presidio runs it."""

import sys

import pytest

from pawl.detection.detector import Detector
from pawl.domain.errors import PawlError
from pawl.workspace.sections.masking import Masking

TEXT = "Please ask Margaret Wilson in Chicago to write to ops@corp.test about [NAME_1]."
OUTWARD = ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto", "subprocess.Popen")


@pytest.fixture(scope="module")
def attempts():
    """Refuses and records every connection, look-up and child process."""
    seen = []

    def refuse(event, arguments):
        if event in OUTWARD:
            seen.append((event, arguments))
            raise OSError(f"{event} is not allowed here")

    sys.addaudithook(refuse)
    return seen


@pytest.fixture(autouse=True)
def _nothing_leaves(attempts):
    yield
    assert attempts == []


def found(root, text, presidio):
    findings = Detector(Masking.model_validate({"presidio": presidio}), root).find(text)
    return [(finding.kind, text[finding.start : finding.end]) for finding in findings]


def test_names_and_places_are_found_beside_the_built_in_kinds(tmp_path):
    expected = [("name", "Margaret Wilson"), ("address", "Chicago"), ("email", "ops@corp.test")]
    assert found(tmp_path, f"\ud800\u200b {TEXT}", True) == expected


def test_kinds_can_be_chosen_and_a_model_can_be_a_folder(tmp_path):
    import spacy

    spacy.load("en_core_web_sm").to_disk(tmp_path / "model")
    assert [kind for kind, _ in found(tmp_path, TEXT, {"model": "model", "kinds": "name"})] == ["name", "email"]


def test_a_long_text_is_read_to_its_end(tmp_path):
    assert found(tmp_path, f"{TEXT} " * 600, True).count(("name", "Margaret Wilson")) == 600


@pytest.mark.parametrize("model", ["en_core_web_trf", "pytest", "."])
def test_a_missing_model_is_an_error_and_not_a_download(tmp_path, model):
    with pytest.raises(PawlError, match="Pawl downloads none"):
        found(tmp_path, TEXT, {"model": model})
