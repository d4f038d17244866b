"""Receivers for the stream to a SIEM: the real rsyslog over TLS, and an HTTP collector."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme

from tests.support.bench import until
from tests.support.ports import free_port

_RSYSLOG_CONF = """
global(workDirectory="{folder}" defaultNetstreamDriverCAFile="{folder}/ca.pem"
       defaultNetstreamDriverCertFile="{folder}/server.pem" defaultNetstreamDriverKeyFile="{folder}/server.key")
module(load="imtcp" streamDriver.name="gtls" streamDriver.mode="1" streamDriver.authMode="x509/certvalid")
template(name="parsed" type="string" string="%pri% %timereported:::date-rfc3339% %app-name% %msgid% %msg%\\n")
ruleset(name="pawl") {{ action(type="omfile" file="{folder}/received.log" template="parsed") }}
input(type="imtcp" address="127.0.0.1" port="{port}" ruleset="pawl")
"""


def write_certificates(folder):
    """A CA, a certificate for loopback, and one for a client. Returns the settings that use them."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, subject in (("server", "127.0.0.1"), ("client", "pawl.test")):
        issued = authority.issue_cert(subject)
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    names = {"ca_file": "ca.pem", "cert_file": "client.pem", "key_file": "client.key"}
    return {key: str(folder / name) for key, name in names.items()}


class Rsyslog:
    """It asks for a client certificate, and keeps its port across `kill()` and `start()`."""

    def __init__(self, folder):
        self._program = shutil.which("rsyslogd", path=f"{os.environ['PATH']}:/usr/sbin")
        if not (self._program and any(Path("/usr/lib").glob("*/rsyslog/lmnsd_gtls.so"))):
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up("rsyslog with TLS is not installed. Debian has rsyslog and rsyslog-gnutls.")
        self._folder, self.port = folder, free_port()
        self.settings = {"host": "127.0.0.1", "port": self.port, "settle": "50ms", **write_certificates(folder)}
        (folder / "rsyslog.conf").write_text(_RSYSLOG_CONF.format(folder=folder, port=self.port))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def messages(self):
        """As rsyslog has parsed them."""
        file = self._folder / "received.log"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        parsed = (line.split(" ", 4) for line in lines)
        return [
            SimpleNamespace(priority=int(priority), time=time, app=app, id=kind, record=json.loads(text))
            for priority, time, app, kind, text in parsed
        ]

    @property
    def records(self):
        return [message.record for message in self.messages]

    def start(self):
        command = [self._program, "-n", "-iNONE", "-f", self._folder / "rsyslog.conf"]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        until(self._listens)

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _listens(self):
        assert self._process.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


class HttpSiem:
    """It keeps its port across `stop()` and `start()`."""

    def __init__(self):
        self.requests, self.records = [], []
        self.answer = lambda records: 200
        """Given a request's records: a status, or None to hang up. They are kept only with a 200."""
        self._port = 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self._port), _Handler)
        self._server.siem, self._port = self, self._server.server_port
        self.url = f"http://127.0.0.1:{self._port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        siem, body = self.server.siem, self.rfile.read(int(self.headers["Content-Length"]))
        records = [json.loads(line) for line in body.splitlines()]
        siem.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
        if (status := siem.answer(records)) is None:
            return
        if status == 200:
            siem.records += records
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
