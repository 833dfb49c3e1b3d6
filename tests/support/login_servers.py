"""An identity provider and an authentication service, each a real web server on loopback."""

import hashlib
import html
import json
import secrets
import ssl
import threading
import time
from base64 import urlsafe_b64encode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

EVERYTHING = "rabbitmq.configure:*/* rabbitmq.write:*/*/* rabbitmq.read:*/*/*"


class WebServer:
    """A subclass has `answer(path, fields)`, which gives a status, headers and a body."""

    def __init__(self, authority=None):
        self.requests = []
        self._is_answering = threading.Event()
        self._is_answering.set()
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                fields = dict(parse_qsl(form or url.query, True, errors="surrogateescape"))
                owner.requests.append((self.command, url.path, fields))
                owner._is_answering.wait()
                status, headers, body = owner.answer(url.path, fields)
                with suppress(OSError):
                    self.send_response(status)
                    for name, value in headers.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(body.encode())

            do_POST = do_GET  # noqa: N815

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

            def handle_error(self, *_):
                pass

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        if authority:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*authority.issue("web-server"))
            self._server.socket = context.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )
            self.url = f"https://localhost:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @contextmanager
    def silent(self):
        self._is_answering.clear()
        try:
            yield
        finally:
            self._is_answering.set()

    def asked(self, path):
        return [fields for _, each, fields in self.requests if each == path]


class AuthService(WebServer):
    """Users named web-... have the password "secret", and may use all but what is "forbidden"."""

    # A reply to give in place of the right one.
    reply = None

    def config(self):
        paths = ("user", "vhost", "resource", "topic")
        return "".join(f"auth_http.{path}_path = {self.url}/{path}\n" for path in paths)

    def answer(self, path, fields):
        if self.reply:
            return self.reply
        if path == "/user":
            is_known = fields["username"].startswith("web-") and fields.get("password") == "secret"
            return 200, {}, "allow management" if is_known else "deny"
        return 200, {}, "deny" if any("forbidden" in v for v in fields.values()) else "allow"


class IdentityProvider(WebServer):
    def __init__(self, authority):
        super().__init__(authority)
        self.authority = authority
        self.keys = {}
        self.add_key("first")
        # Published beside `keys`.
        self.other_jwks = []
        # Whom the login page lets in, and for how long.
        self.visitor = {"sub": "ada", "scope": f"rabbitmq.tag:administrator {EVERYTHING}"}
        self._codes = {}
        self._refresh_tokens = set()

    def config(self):
        return (
            "auth_oauth2.resource_server_id = rabbitmq\n"
            f"auth_oauth2.issuer = {self.url}\n"
            f"auth_oauth2.https.cacertfile = {self.authority.file}\n"
        )

    def add_key(self, name):
        self.keys[name] = rsa.generate_private_key(65537, 2048)

    def claims(self, **changes):
        usual = {"iss": self.url, "aud": "rabbitmq", "sub": "app", "scope": EVERYTHING}
        claims = {**usual, "exp": int(time.time()) + 3600, **changes}
        return {name: value for name, value in claims.items() if value is not None}

    def token(self, kid="first", key=None, algorithm="RS256", **changes):
        payload = json.dumps(self.claims(**changes)).encode()
        headers = {"kid": kid} if kid else {}
        return jwt.api_jws.encode(payload, key or self.keys[kid], algorithm, headers)

    def answer(self, path, fields):
        match path:
            case "/.well-known/openid-configuration":
                names = (
                    "jwks_uri",
                    *(f"{n}_endpoint" for n in ("authorization", "token", "end_session")),
                )
                return _json({"issuer": self.url, **{n: f"{self.url}/{n}" for n in names}})
            case "/jwks_uri":
                public = jwt.algorithms.RSAAlgorithm.to_jwk
                keys = [{**public(k.public_key(), True), "kid": n} for n, k in self.keys.items()]
                return _json({"keys": [*self.other_jwks, *keys]})
            case "/authorization_endpoint":
                code = secrets.token_hex()
                self._codes[code] = fields
                query = urlencode({"code": code, "state": fields["state"]})
                back = f"{fields['redirect_uri']}?{query}"
                return _page(f'<a href="{html.escape(back)}">Continue</a>')
            case "/token_endpoint":
                return self._grant(fields)
            case "/end_session_endpoint":
                return 302, {"Location": fields["post_logout_redirect_uri"]}, ""
            case "/portal":
                token = self.token(**self.visitor)
                field = f'<input type="hidden" name="access_token" value="{token}">'
                action = html.escape(fields["to"])
                return _page(
                    f'<form method="post" action="{action}">{field}<button>Open</button></form>'
                )
        return 404, {}, ""

    def _grant(self, fields):
        if fields["grant_type"] == "refresh_token":
            is_good = fields["refresh_token"] in self._refresh_tokens
            self._refresh_tokens.discard(fields["refresh_token"])
        else:
            asked = self._codes.pop(fields["code"], {})
            digest = hashlib.sha256(fields["code_verifier"].encode()).digest()
            is_good = (
                asked.get("code_challenge") == urlsafe_b64encode(digest).decode().rstrip("=")
                and asked["redirect_uri"] == fields["redirect_uri"]
            )
        if not is_good or (fields["client_id"], fields.get("client_secret")) != ("ui", "ui-secret"):
            return 400, {}, '{"error": "invalid_grant"}'
        self._refresh_tokens.add(refresh_token := secrets.token_hex())
        token = self.token(**self.visitor)
        return _json({"access_token": token, "refresh_token": refresh_token, "id_token": "id"})


def _json(value):
    return 200, {"Content-Type": "application/json"}, json.dumps(value)


def _page(body):
    return 200, {"Content-Type": "text/html"}, f'<link rel="icon" href="data:,">{body}'
