"""A transit server on loopback: the real `vault` in dev mode if it is on the PATH, and otherwise a stand-in.

Pawl reaches either through a front that a test can make fail, and that records each request.
"""

import base64
import os
import secrets
import shutil
import subprocess
from contextlib import contextmanager, suppress

import httpx2
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tests.support.bench import until
from tests.support.ports import free_port
from tests.support.tool_server import ToolServer, reply

ROOT_TOKEN = "root-of-the-test"


@contextmanager
def transit_engine(home):
    """Gives a function from a method, a path below /v1/, a token and a body to a status and a body."""
    if not (program := shutil.which("vault") or shutil.which("bao")):
        yield _StandIn()
        return
    address = f"127.0.0.1:{free_port()}"
    options = ["-dev", "-dev-no-store-token", f"-dev-root-token-id={ROOT_TOKEN}", f"-dev-listen-address={address}"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([program, "server", *options], env={"HOME": str(home), "PATH": os.defpath}, **quiet)
    client = httpx2.Client(base_url=f"http://{address}/v1/", trust_env=False)

    def ask(method, path, token, body):
        response = client.request(method, path, headers={"X-Vault-Token": token}, json=body)
        return response.status_code, response.json() if response.content else b""

    def is_enabled():
        with suppress(httpx2.TransportError):
            return ask("POST", "sys/mounts/transit", ROOT_TOKEN, {"type": "transit"})[0] < 300

    try:
        until(is_enabled, patience=120)
        yield ask
    finally:
        client.close()
        process.kill()
        process.wait()


class TransitFront(ToolServer):
    def __init__(self, engine, tls=None):
        super().__init__(tls)
        self.trouble = None
        """A reply to give to every request instead."""
        self._engine = engine

    def make_key(self, kind):
        name = f"key-{secrets.token_hex(4)}"
        self.administer(f"keys/{name}", {"type": kind})
        return name

    def administer(self, path, body=None):
        status, answer = self._engine("POST", f"transit/{path}", ROOT_TOKEN, body or {})
        assert status < 300, answer

    def has_key(self, name):
        return self._engine("GET", f"transit/keys/{name}", ROOT_TOKEN, None)[0] == 200

    def _receive(self, request):
        self.requests.append(request)
        if self.trouble:
            return self.trouble
        token = request.headers.get("X-Vault-Token", "")
        status, body = self._engine(request.method, request.path.removeprefix("/v1/"), token, request.body)
        return reply(body, status)


def _encoded(content):
    return base64.b64encode(content).decode()


class _StandIn:
    """As much of the API as Pawl and these tests use. Each version of a key is 32 random bytes."""

    def __init__(self):
        self._keys = {}

    def __call__(self, method, path, token, body):
        if token != ROOT_TOKEN:
            return 403, {"errors": ["permission denied"]}
        mount, verb, name, *more = path.split("/")
        if mount == "transit" and method == "POST" and verb in ("keys", "encrypt") and not more:
            new = {"type": body.get("type", "aes256-gcm96"), "versions": [os.urandom(32)], "min_decryption_version": 1}
            self._keys.setdefault(name, new)
        if mount != "transit" or name not in self._keys:
            return (404, {"errors": []}) if verb == "keys" or mount != "transit" else (400, {"errors": ["not found"]})
        try:
            return 200, {"data": getattr(self, f"_do_{more[0] if more else verb}")(self._keys[name], body)}
        except (InvalidTag, ValueError) as error:
            return 400, {"errors": [str(error) or "cipher: message authentication failed"]}

    def _do_keys(self, key, _):
        publics = (Ed25519PrivateKey.from_private_bytes(each).public_key() for each in key["versions"])
        versions = [{"public_key": _encoded(each.public_bytes_raw())} for each in publics]
        return {"type": key["type"], "keys": {str(number): each for number, each in enumerate(versions, 1)}}

    def _do_rotate(self, key, _):
        key["versions"].append(os.urandom(32))
        return self._do_keys(key, None)

    def _do_config(self, key, body):
        key |= body
        return {}

    def _do_sign(self, key, body):
        private = Ed25519PrivateKey.from_private_bytes(key["versions"][body["key_version"] - 1])
        return {"signature": f"vault:v{body['key_version']}:{_encoded(private.sign(base64.b64decode(body['input'])))}"}

    def _do_encrypt(self, key, body):
        nonce = os.urandom(12)
        sealed = AESGCM(key["versions"][-1]).encrypt(nonce, base64.b64decode(body["plaintext"]), None)
        return {"ciphertext": f"vault:v{len(key['versions'])}:{_encoded(nonce + sealed)}"}

    def _do_decrypt(self, key, body):
        _, version, sealed = body["ciphertext"].split(":")
        number, sealed = int(version[1:]), base64.b64decode(sealed)
        if number < key["min_decryption_version"]:
            raise ValueError("ciphertext or signature version is disallowed by policy (too old)")
        return {"plaintext": _encoded(AESGCM(key["versions"][number - 1]).decrypt(sealed[:12], sealed[12:], None))}
