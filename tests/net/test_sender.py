"""The one bounded HTTP sender, and the Retry-After parser."""

from datetime import timedelta
from email.utils import format_datetime
from functools import partial
from pathlib import Path

import httpx2
import pytest

from pawl.domain.values import utc_now
from pawl.net.sender import HttpSender, NoAnswer, parse_retry_after
from pawl.net.tls import Tls
from pawl.workspace.sections.network import Network
from tests.support.tool_server import ToolServer, drop, hang, reply


@pytest.fixture
def server():
    with ToolServer() as server:
        yield server


def get(url, timeout=30, max_bytes=0):
    sender = HttpSender.configured(Tls(Path()), Network(), timeout, max_bytes)
    return sender.send_blocking(partial(httpx2.Request, "GET", url))


@pytest.mark.parametrize(("max_bytes", "body", "document"), [(0, b"", None), (2, b"{}", None), (3, b"{} ", {})])
def test_the_body_is_read_up_to_the_limit_and_a_part_is_never_parsed(server, max_bytes, body, document):
    server.on("/", reply(b"{} "))
    answer = get(server.url, max_bytes=max_bytes)
    assert (answer.body, answer.json_object()) == (body, document)


def test_a_redirect_is_an_answer_and_is_not_followed(server):
    server.on("/", reply({}, 307, {"Location": "/elsewhere"}))
    assert (get(server.url).status, server.sent("/elsewhere")) == (307, [])


def test_a_silent_server_meets_the_deadline(server):
    server.on("/", hang())
    with pytest.raises(NoAnswer) as caught:
        get(server.url, timeout=0.05)
    assert caught.value.describe("It") == "It did not answer within 0.05s. Check it."


@pytest.mark.parametrize("suffix", ["/?key=hunter2", "hunter2"])
def test_a_failure_does_not_quote_the_url(server, suffix):
    server.on("/", drop())
    with pytest.raises(NoAnswer) as caught:
        get(server.url + suffix)
    assert "hunter2" not in f"{caught.value} {caught.value.describe('It')} {caught.value.describe('It', if_down='')}"


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("0.5", 0.5),
        ("1e30", 1e9),
        ("Wed, 21 Oct 2015 07:28:00 GMT", 0),
        ("Wed, 21 Oct 2015 07:28:00 -0000", 0),
        *((malformed, None) for malformed in (None, "", "soon", "nan", "inf", "-1")),
    ],
)
def test_retry_after(header, seconds):
    assert parse_retry_after(header) == seconds


def test_retry_after_counts_from_now_to_a_date():
    assert parse_retry_after(format_datetime(utc_now() + timedelta(days=1))) == pytest.approx(24 * 3600, abs=3600)
