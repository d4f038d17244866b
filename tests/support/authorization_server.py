"""Authlib's authorization server on loopback, with one client that may use the client credentials grant."""

import secrets
import threading
from contextlib import contextmanager

from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2.rfc6749 import ClientMixin, InvalidScopeError
from authlib.oauth2.rfc6749.grants import ClientCredentialsGrant
from flask import Flask, request
from werkzeug.serving import WSGIRequestHandler, make_server

CLIENT, SECRET = "pawl", "s3cret/with=odd:signs&more"
SCOPES = {"orders.read", "orders.write"}
LIFE = 1000


class _Client(ClientMixin):
    def __init__(self, authority):
        self._authority = authority

    def get_client_id(self):
        return CLIENT

    def check_client_secret(self, secret):
        return secret == SECRET

    def check_endpoint_auth_method(self, method, endpoint):
        return method == f"client_secret_{self._authority.client_auth}"

    def check_grant_type(self, grant_type):
        return grant_type == "client_credentials"

    def get_allowed_scope(self, scope):
        if not SCOPES.issuperset((scope or "").split()):
            raise InvalidScopeError
        return scope or ""


class _Grant(ClientCredentialsGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = ["client_secret_basic", "client_secret_post"]


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class Authority:
    def __init__(self):
        self.client_auth = "basic"
        self.forms, self.issued = [], []
        self.instead = None
        """What to answer in place of Authlib, as a Flask view would return it."""
        self.open = threading.Event()
        """Cleared, it keeps requests waiting."""
        self.open.set()
        self.app = Flask(__name__)
        self.app.config["OAUTH2_ACCESS_TOKEN_GENERATOR"] = lambda **_: secrets.token_urlsafe(24)
        self.app.config["OAUTH2_TOKEN_EXPIRES_IN"] = {"client_credentials": LIFE}
        server = AuthorizationServer(
            self.app,
            lambda name: _Client(self) if name == CLIENT else None,
            lambda token, _: self.issued.append(token["access_token"]),
        )
        server.register_grant(_Grant)

        @self.app.post("/token")
        def token():
            self.forms.append(request.form.to_dict())
            self.open.wait()
            return self.instead or server.create_token_response()

    def client(self, **more):
        """A tool's `oauth2`."""
        return {"token_url": self.url, "client_id": CLIENT, "client_secret": SECRET, **more}


@contextmanager
def authorization_server(tls=None):
    """Authlib takes plain HTTP at `localhost` only."""
    authority = Authority()
    server = make_server("127.0.0.1", 0, authority.app, threaded=True, request_handler=_Quiet, ssl_context=tls)
    authority.url = f"{'https://127.0.0.1' if tls else 'http://localhost'}:{server.server_port}/token"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield authority
    finally:
        authority.open.set()
        server.shutdown()
        server.server_close()
