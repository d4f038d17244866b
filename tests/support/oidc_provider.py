"""Identity providers on loopback: a real one in its own process, and one that signs whatever a test asks."""

import base64
import hashlib
import json
import secrets
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

import httpx2
from joserfc import jwt
from joserfc.jwk import ECKey

from pawl.domain.values import utc_now
from tests.support.bench import until
from tests.support.ports import free_port
from tests.support.tool_server import POLL_SECONDS, ToolServer, reply

DISCOVERY = "/.well-known/openid-configuration"
GROUPS = {"staff": "user", "finance": "approver", "it": "admin"}


def oidc_settings(url, **more):
    return {"issuer": url, "audience": "pawl", "user_claim": "email", "roles": {"map": GROUPS}, **more}


class RealProvider:
    """oidc-provider-mock. It makes a new signing key each time that it starts."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._http = httpx2.Client(base_url=self.url, trust_env=False)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        self._http.close()

    def start(self):
        command = [Path(sys.executable).with_name("oidc-provider-mock"), "--port", str(self.port)]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        until(self._is_up)
        return self

    def stop(self):
        self._process.kill()
        self._process.wait()

    def add_user(self, subject, **claims):
        self._http.put(f"/users/{subject}", json=claims).raise_for_status()

    def sign_in(self, subject, client="pawl", **claims):
        """The ID token at the end of a code flow. The redirect is read, not followed."""
        self.add_user(subject, **claims)
        back = {"redirect_uri": f"{self.url}/back"}
        asked = {"client_id": client, "response_type": "code", "scope": "openid email profile", **back}
        answer = self._http.post("/oauth2/authorize", params=asked, data={"sub": subject})
        grant = {"grant_type": "authorization_code", "code": httpx2.URL(answer.headers["location"]).params["code"]}
        return self._http.post("/oauth2/token", data=grant | back, auth=(client, "secret")).json()["id_token"]

    def _is_up(self):
        assert self._process.poll() is None
        with suppress(httpx2.TransportError):
            return self._http.get(DISCOVERY).is_success


class Issuer(ToolServer):
    def __init__(self, clock=utc_now, tls=None):
        super().__init__(tls)
        self.clock = clock
        self.describe()
        self.rotate()

    def describe(self, **changes):
        self.on(DISCOVERY, reply({"issuer": self.url, "jwks_uri": f"{self.url}/jwks", **changes}))

    def rotate(self):
        self.key = ECKey.generate_key(auto_kid=True)
        self.publish(self.key.as_dict(private=False))

    def publish(self, *keys):
        self.on("/jwks", reply({"keys": keys}))

    def claims(self, name="ann", groups=("staff",), **changes):
        """A claim that is given as None is left out."""
        now = int(self.clock().timestamp())
        claims = {"iss": self.url, "aud": "pawl", "sub": f"id-{name}", "iat": now, "exp": now + 3600}
        claims |= {"email": f"{name}@corp.test", "groups": groups, **changes}
        return {claim: value for claim, value in claims.items() if value is not None}

    def token(self, *who, key=None, header=None, **changes):
        key = key or self.key
        header = {"alg": "ES256", "kid": key.kid, **(header or {})}
        return jwt.encode(header, self.claims(*who, **changes), key, algorithms=[header["alg"]])


class FlowIssuer(Issuer):
    """With a code flow that checks PKCE, which oidc-provider-mock does not. Its token endpoint is on `host`."""

    def __init__(self, clock=utc_now):
        self._tokens = HTTPServer(("127.0.0.1", 0), _TokenEndpoint)
        self._tokens.issuer = self
        self.host = f"127.0.0.1:{self._tokens.server_port}"
        self._granted = {}
        self.exchanges = []
        """The form and the Authorization header of each request for a token."""
        self.answer = None
        """A status and a body, to give in place of a token."""
        super().__init__(clock)

    def __enter__(self):
        threading.Thread(target=self._tokens.serve_forever, args=(POLL_SECONDS,), daemon=True).start()
        return super().__enter__()

    def __exit__(self, *_):
        self._tokens.shutdown()
        self._tokens.server_close()
        super().__exit__()

    def describe(self, **changes):
        flow = {"authorization_endpoint": f"{self.url}/authorize", "token_endpoint": f"http://{self.host}/token"}
        super().describe(**flow | changes)

    def authorize(self, address, *who, **changes):
        """Someone signs in at `address`. Returns the query with which their browser is sent back."""
        asked, code = dict(httpx2.URL(address).params), secrets.token_hex(8)
        assert (asked["response_type"], asked["code_challenge_method"]) == ("code", "S256")
        self._granted[code] = asked, self.token(*who, **{"aud": asked["client_id"], "nonce": asked["nonce"], **changes})
        return {"code": code, "state": asked["state"]}

    def exchange(self, form, authorization):
        self.exchanges.append((form, authorization))
        asked, token = self._granted.pop(form["code"], ({}, None))
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        if (challenge.decode(), form["redirect_uri"]) != (asked.get("code_challenge"), asked.get("redirect_uri")):
            return 400, {"error": "invalid_grant"}
        return self.answer or (200, {"id_token": token})


class _TokenEndpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        status, body = self.server.issuer.exchange(form, self.headers["Authorization"])
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
