"""A mock of the Kubernetes API server on loopback, for peer discovery."""

import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.certificates import Authority


class Endpoints(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        is_known = self.headers["Authorization"] == f"Bearer {self.server.token}"
        is_found = self.path == "/api/v1/namespaces/shop/endpoints/mq"
        self.send_response(401 if not is_known else 200 if is_found else 404)
        self.end_headers()
        self.wfile.write(json.dumps({"kind": "Endpoints", **self.server.endpoints}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def kubernetes_api(tmp_path):
    """Its `settings` lead a node to it, and its `endpoints` are what it lists."""
    authority = Authority(tmp_path / "authority")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue("api"))
    (tmp_path / "token").write_text("first\n")
    (tmp_path / "namespace").write_text("shop")
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoints) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.token, server.endpoints, server.requests = "first", {}, 0
        server.settings = f"""
            cluster_formation.peer_discovery_backend = rabbit_peer_discovery_k8s
            cluster_formation.k8s.host = localhost
            cluster_formation.k8s.port = {server.server_port}
            cluster_formation.k8s.service_name = mq
            cluster_formation.k8s.cert_path = {authority.file}
            cluster_formation.k8s.token_path = {tmp_path / "token"}
            cluster_formation.k8s.namespace_path = {tmp_path / "namespace"}
        """
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
