"""A real OpenLDAP server on loopback, with a few users and groups."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.http_api import eventually
from warrenmq.server.process import port_answers
from warrenmq.testing.ports import free_port

UNCERTIFIED_ADDRESS = "127.0.0.3"
BASE = "dc=example,dc=org"
PEOPLE = f"ou=people,{BASE}"
GROUPS = f"ou=groups,{BASE}"
SERVICE = f"cn=service,{BASE}"
# Each user's name as a DN spells it. All have the password "secret".
USERS = {
    "alice": "alice",
    "bob": "bob",
    "carol": "carol",
    "zoë": "zoë",
    "o,neil (*)": r"o\,neil (*)",
}
MEMBERS = {
    "admins": [f"uid=alice,{PEOPLE}"],
    "vhost-/": [f"uid={name},{PEOPLE}" for name in USERS.values() if name != "carol"],
    "team": [f"uid=bob,{PEOPLE}", f"cn=department,{GROUPS}"],
    "department": [f"cn=team,{GROUPS}"],
    "staff": [f"cn=department,{GROUPS}"],
}


def entries():
    yield BASE, "objectClass: dcObject\nobjectClass: organization\ndc: example\no: Example"
    for dn, name in ((PEOPLE, "people"), (GROUPS, "groups"), (f"ou=former,{PEOPLE}", "former")):
        yield dn, f"objectClass: organizationalUnit\nou: {name}"
    person = "objectClass: inetOrgPerson\nsn: x\nuserPassword: secret"
    yield SERVICE, f"{person}\ncn: service"
    for name, spelt in USERS.items():
        more = f"mail: {name}@example.org\n" if name.isascii() else ""
        yield f"uid={spelt},{PEOPLE}", f"{person}\ncn: x\nuid: {name}\n{more}ou: red\nou: blue"
    yield f"uid=dave,ou=former,{PEOPLE}", f"{person}\ncn: x\nuid: dave\nmail: carol@example.org"
    for name, members in MEMBERS.items():
        lines = "".join(f"\nmember: {member}" for member in members)
        yield f"cn={name},{GROUPS}", f"objectClass: groupOfNames\ncn: {name}{lines}"


class Slapd:
    def __init__(self, folder, authority):
        self._program = shutil.which("slapd", path=f"{os.environ['PATH']}:/usr/sbin")
        if not (self._program and Path("/etc/ldap/schema").is_dir() and find_spec("ldap")):
            give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            give_up("the LDAP tests need Debian's slapd, and the extra named ldap")
        self.port, self.tls_port = free_port(), free_port()
        self._config = folder / "slapd.conf"
        # For "localhost", the library would expect this machine's name.
        certificate, key = authority.issue("slapd", address="127.0.0.1")
        schemas = ("core", "cosine", "inetorgperson")
        self._config.write_text(
            "".join(f"include /etc/ldap/schema/{name}.schema\n" for name in schemas)
            + f"TLSCertificateFile {certificate}\nTLSCertificateKeyFile {key}\n"
            # Like Active Directory, it lets a name with an empty password bind.
            + "allow bind_anon_dn\nmodulepath /usr/lib/ldap\nmoduleload back_mdb\n"
            + f"database mdb\ndbnosync\nsuffix {BASE}\ndirectory {folder}\n"
        )
        ldif = "".join(f"dn: {dn}\n{attributes}\n\n" for dn, attributes in entries())
        adding = [self._program, "-T", "add", "-f", self._config]
        subprocess.run(adding, input=ldif.encode(), check=True)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        urls = " ".join(
            f"ldap://{host}:{self.port} ldaps://{host}:{self.tls_port}"
            for host in (UNCERTIFIED_ADDRESS, "127.0.0.1")
        )
        self._process = subprocess.Popen([self._program, "-d0", "-f", self._config, "-h", urls])
        eventually(lambda: port_answers(self.port) and port_answers(self.tls_port))

    def stop(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def frozen(self):
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def config(self):
        return (
            f"auth_ldap.servers.1 = 127.0.0.1\nauth_ldap.port = {self.port}\n"
            f"auth_ldap.user_dn_pattern = uid=${{username}},{PEOPLE}\n"
            f"auth_ldap.group_lookup_base = {GROUPS}\n"
        )
