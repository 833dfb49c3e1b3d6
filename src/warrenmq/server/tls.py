"""A listener's TLS context, which is built again when its certificates' files change."""

import asyncio
import logging
import os
import ssl
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Final

from cryptography import x509

log = logging.getLogger(__name__)

_WATCH_SECONDS: Final = 1.0


class TlsFileError(Exception):
    def __init__(self, setting: str, problem: str) -> None:
        super().__init__(problem)
        # The last part of the key that names the file, such as "certfile".
        self.setting = setting


@dataclass(frozen=True, repr=False)
class TlsOptions:
    # Of the keys, such as "ssl_options".
    prefix: str
    certfile: Path
    keyfile: Path | None
    password: str
    cacertfile: Path | None
    dhfile: Path | None
    versions: Sequence[ssl.TLSVersion]
    verify_mode: ssl.VerifyMode
    # The most authorities that may stand between a client's certificate and a trusted root.
    depth: int | None
    crl_check: ssl.VerifyFlags
    crl_folders: Sequence[Path]
    # By OpenSSL's names. Empty is Python's choice.
    ciphers: Sequence[str]
    honor_cipher_order: bool
    client_renegotiation: bool


class _CheckedConnection(ssl.SSLObject):
    """Enforces the two options that Python cannot pass to OpenSSL."""

    def do_handshake(self) -> None:
        super().do_handshake()
        assert isinstance(self.context, ServerTls)
        settings, cipher = self.context.settings, self.cipher()
        if settings.ciphers and cipher and cipher[0] not in settings.ciphers:
            raise ssl.SSLError(f"the cipher {cipher[0]} is not in {settings.prefix}.ciphers")
        if settings.depth is not None:
            # Public only from Python 3.13. The chain includes the client's own and the root.
            chain = self._sslobj.get_verified_chain() or ()  # type: ignore[attr-defined]
            if len(chain) - 2 > settings.depth:
                raise ssl.SSLError(f"the certificate chain exceeds {settings.prefix}.depth")


class ServerTls(ssl.SSLContext):
    """A context that gives new connections to its latest reload. Raises `TlsFileError`."""

    def __new__(cls, settings: TlsOptions) -> "ServerTls":
        return super().__new__(cls, ssl.PROTOCOL_TLS_SERVER)

    def __init__(self, settings: TlsOptions) -> None:
        self.settings = settings
        self._reloaded: ServerTls | None = None
        self._seen = self._file_states()
        self._set_protocol()
        self.expires_at = self._load_certificate()
        self._load_authorities()

    def wrap_bio(self, *arguments: Any, **named: Any) -> ssl.SSLObject:
        """The event loop calls this for each connection."""
        return ssl.SSLContext.wrap_bio(self._reloaded or self, *arguments, **named)

    def refresh(self) -> None:
        """Reload if a file has changed. Files that do not fit together yet change nothing."""
        if (states := self._file_states()) == self._seen:
            return
        self._seen, prefix = states, self.settings.prefix
        try:
            self._reloaded = ServerTls(self.settings)
        except TlsFileError as error:
            log.warning("%s.%s: %s; the former files stay in use", prefix, error.setting, error)
        else:
            self.expires_at = self._reloaded.expires_at
            log.info("reloaded the certificates of %s", prefix)

    def _set_protocol(self) -> None:
        settings = self.settings
        self.minimum_version, self.maximum_version = min(settings.versions), max(settings.versions)
        if older := [name for name in settings.ciphers if not name.startswith("TLS_")]:
            self.set_ciphers(":".join(older))
        if not settings.honor_cipher_order:
            self.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
        if not settings.client_renegotiation:
            self.options |= ssl.OP_NO_RENEGOTIATION
        if settings.ciphers or settings.depth is not None:
            self.sslobject_class = _CheckedConnection
        if settings.depth is not None:
            # A resumed session has no chain to measure, so a refused client must get no ticket.
            self.options |= ssl.OP_NO_TICKET
            self.num_tickets = 0
        if settings.dhfile:
            try:
                self.load_dh_params(str(settings.dhfile))
            except OSError as error:
                raise TlsFileError("dhfile", "expected DH parameters in PEM") from error

    def _load_certificate(self) -> datetime:
        settings, prefix = self.settings, self.settings.prefix
        try:
            self.load_cert_chain(settings.certfile, settings.keyfile, settings.password)
            chain = x509.load_pem_x509_certificates(settings.certfile.read_bytes())
        except (OSError, ValueError) as error:
            raise TlsFileError(
                "certfile",
                f"expected a PEM certificate that fits {prefix}.keyfile and {prefix}.password",
            ) from error
        return min(each.not_valid_after_utc for each in chain)

    def _load_authorities(self) -> None:
        settings = self.settings
        self.verify_mode = settings.verify_mode
        if settings.cacertfile:
            try:
                self.load_verify_locations(settings.cacertfile)
            except OSError as error:
                raise TlsFileError("cacertfile", "expected PEM certificates") from error
        if not settings.crl_check:
            return
        self.verify_flags |= settings.crl_check
        for path in self._crl_files():
            self._load_crl(path)
        if not self.cert_store_stats()["crl"]:
            raise TlsFileError(
                "crl_check", "there is no PEM CRL in cacertfile, or in a `dir` of crl_sources"
            )

    def _load_crl(self, path: Path) -> None:
        try:
            content = path.read_bytes()
            if b"-----BEGIN X509 CRL-----" not in content:
                return
            # OpenSSL would trust it as an authority.
            if b"CERTIFICATE-----" in content:
                raise TlsFileError("crl_check", f"{path} holds a certificate beside its CRL")
            self.load_verify_locations(path)
        except OSError as error:
            raise TlsFileError("crl_check", f"cannot read the CRL in {path}") from error

    def _crl_files(self) -> list[Path]:
        folders = self.settings.crl_folders
        return [path for each in folders for path in sorted(each.glob("*")) if os.path.isfile(path)]

    def _file_states(self) -> dict[Path, tuple[int, int, int]]:
        settings, states = self.settings, {}
        files = (settings.certfile, settings.keyfile, settings.cacertfile, *self._crl_files())
        for path in filter(None, files):
            with suppress(OSError):
                # Through links, which is how Kubernetes replaces a secret.
                status = path.stat()
                states[path] = status.st_ino, status.st_ctime_ns, status.st_size
        return states


async def watch_certificates(contexts: Sequence[ServerTls]) -> None:
    while contexts:
        await asyncio.sleep(_WATCH_SECONDS)
        for context in contexts:
            await asyncio.to_thread(context.refresh)
