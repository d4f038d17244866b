"""The Dockerfile and the systemd unit, as far as they can be checked without their engines."""

import json
import re
import shlex
import tomllib

import pytest
from typer.main import get_command

from pawl.cli.main import app
from pawl.runtime.dispatching import DRAIN_SECONDS
from tests.support.containers import DEPLOY, ROOT, output_of, program
from tests.support.processes import PAWL

DOCKERFILE, UNIT = (DEPLOY / "Dockerfile").read_text(), (DEPLOY / "systemd/pawl.service").read_text()


def value(text, name):
    return re.findall(rf"^{name}[ =](.*)", text, re.MULTILINE)[-1]


def test_the_dockerfile_is_sound_and_is_sent_what_it_copies():
    output_of("hadolint", DEPLOY / "Dockerfile")
    copied = {
        word.rstrip("/") for line in re.findall(r"^COPY (?!--)(.*) \S+$", DOCKERFILE, re.M) for word in line.split()
    }
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]

    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / name).exists() for name in copied)
    assert set(value(DOCKERFILE, "ARG EXTRAS").split(",")) <= extras.keys()
    assert value(DOCKERFILE, "USER") == "10001:10001"


def test_the_unit_is_sound_and_outwaits_a_drain(tmp_path):
    """A misspelt setting is only a warning to systemd, so nothing may be said."""
    program("systemd-analyze")
    (unit := tmp_path / "pawl.service").write_text(UNIT.replace("/opt/pawl/bin/pawl", PAWL))

    assert "pawl.service" not in output_of("sh", "-c", f"systemd-analyze verify {shlex.quote(str(unit))} 2>&1")
    assert int(value(UNIT, "TimeoutStopSec")) > DRAIN_SECONDS


@pytest.mark.parametrize("words", [json.loads(value(DOCKERFILE, "CMD")), value(UNIT, "ExecStart").split()[1:]])
def test_the_command_is_one_that_pawl_takes(words):
    assert get_command(app).commands[words[0]].make_context(words[0], words[1:]).params["port"] == 8080
