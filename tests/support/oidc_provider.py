"""Identity providers on loopback: a real one in its own process, and one that signs whatever a test asks."""

import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
from joserfc import jwt
from joserfc.jwk import ECKey

from pawl.domain.values import utc_now
from tests.support.bench import until
from tests.support.tool_server import ToolServer, reply

DISCOVERY = "/.well-known/openid-configuration"
GROUPS = {"staff": "user", "finance": "approver", "it": "admin"}


def oidc_settings(url, **more):
    return {"issuer": url, "audience": "pawl", "user_claim": "email", "roles": {"map": GROUPS}, **more}


class RealProvider:
    """oidc-provider-mock. It makes a new signing key each time that it starts."""

    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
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

    def sign_in(self, subject, client="pawl", **claims):
        """The ID token at the end of a code flow. The redirect is read, not followed."""
        self._http.put(f"/users/{subject}", json=claims).raise_for_status()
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
