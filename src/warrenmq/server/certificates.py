"""The names in a client's certificate, spelled as RabbitMQ spells them."""

import re
from typing import Final

from cryptography import x509
from cryptography.x509 import NameOID

from warrenmq.core.broker.sockets import Certificate

_ALTERNATIVE_NAME_TYPES: Final[dict[type, str]] = {
    x509.DNSName: "dns",
    x509.IPAddress: "ip",
    x509.RFC822Name: "email",
    x509.UniformResourceIdentifier: "uri",
}
# Any other attribute goes by its number.
_ATTRIBUTES: Final = {
    NameOID.COMMON_NAME: "CN",
    NameOID.COUNTRY_NAME: "C",
    NameOID.DOMAIN_COMPONENT: "DC",
    NameOID.EMAIL_ADDRESS: "EMAILADDRESS",
    NameOID.GENERATION_QUALIFIER: "GENERATIONQUALIFIER",
    NameOID.GIVEN_NAME: "GIVENNAME",
    NameOID.INITIALS: "INITIALS",
    NameOID.LOCALITY_NAME: "L",
    NameOID.ORGANIZATION_NAME: "O",
    NameOID.ORGANIZATIONAL_UNIT_NAME: "OU",
    NameOID.PSEUDONYM: "PSEUDONYM",
    NameOID.SERIAL_NUMBER: "SERIALNUMBER",
    NameOID.STATE_OR_PROVINCE_NAME: "ST",
    NameOID.SURNAME: "SN",
    NameOID.TITLE: "TITLE",
    NameOID.USER_ID: "UID",
}
_ESCAPED: Final = re.compile(rb'(\A[ #]| \Z|["+,;<>\\])|[^ -}]')


def read_certificate(encoded: bytes) -> Certificate:
    certificate = x509.load_der_x509_certificate(encoded)
    common_names = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    return Certificate(
        subject=distinguished_name(certificate.subject),
        former_subject=certificate.subject.rfc4514_string(),
        issuer=distinguished_name(certificate.issuer),
        common_names=tuple(str(name.value) for name in common_names),
        alternative_names=tuple(
            (_ALTERNATIVE_NAME_TYPES[type(name)], str(name.value))
            for extension in certificate.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for name in extension.value
            if type(name) in _ALTERNATIVE_NAME_TYPES
        ),
    )


def distinguished_name(name: x509.Name) -> str:
    return ",".join(
        "+".join(
            f"{_ATTRIBUTES.get(each.oid, each.oid.dotted_string)}={_escaped(each.value)}"
            for each in part
        )
        for part in reversed(name.rdns)
    )


def _escaped(value: str | bytes) -> str:
    def escape(found: re.Match[bytes]) -> bytes:
        return b"\\" + (found[1] or found[0].hex().upper().encode())

    return _ESCAPED.sub(escape, value.encode() if isinstance(value, str) else value).decode()
