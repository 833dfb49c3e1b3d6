"""The API over TLS."""

import requests

from tests.support.certificates import Authority
from warrenmq.testing.ports import free_port


def test_the_api_is_served_over_tls_and_warns_of_its_certificates_end(start_cluster, tmp_path):
    authority, port = Authority(tmp_path / "tls"), free_port()
    certificate, key = authority.issue("server")
    settings = {"port": port, "certfile": certificate, "keyfile": key}
    start_cluster(1, "\n".join(f"management.ssl.{k} = {value}" for k, value in settings.items()))

    def check(within):
        url = f"https://localhost:{port}/api/health/checks/certificate-expiration/{within}"
        return requests.get(url, auth=("guest", "guest"), verify=str(authority.file))

    assert check("0/days").json() == {"status": "ok"}
    soon = check("1/weeks")
    assert soon.status_code == 503
    assert [each["certfile"] for each in soon.json()["expired"]] == [str(certificate)]
    assert check("1/ages").status_code == 400
