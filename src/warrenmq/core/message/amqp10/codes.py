"""The constructors of AMQP 1.0's types, and the descriptors of a message's sections."""

from typing import Final

DESCRIBED: Final = 0x00
NULL: Final = 0x40
TRUE: Final = 0x41
FALSE: Final = 0x42
UINT0: Final = 0x43
ULONG0: Final = 0x44
LIST0: Final = 0x45
UBYTE: Final = 0x50
UINT8: Final = 0x52
ULONG8: Final = 0x53
LONG8: Final = 0x55
BOOLEAN: Final = 0x56
USHORT: Final = 0x60
UINT32: Final = 0x70
INT32: Final = 0x71
ULONG64: Final = 0x80
LONG64: Final = 0x81
TIMESTAMP64: Final = 0x83
UUID: Final = 0x98
BINARY8: Final = 0xA0
STRING8: Final = 0xA1
SYMBOL8: Final = 0xA3
BINARY32: Final = 0xB0
STRING32: Final = 0xB1
SYMBOL32: Final = 0xB3
LIST8: Final = 0xC0
MAP8: Final = 0xC1
LIST32: Final = 0xD0
MAP32: Final = 0xD1
ARRAY8: Final = 0xE0
ARRAY32: Final = 0xF0
# The bit in which a constructor with a four-byte size differs from its twin with one.
WIDE: Final = 0x10

# Each type's constructors. The last can hold any of its values.
CONSTRUCTORS: Final[dict[str, list[int]]] = {
    "null": [NULL],
    "boolean": [TRUE, FALSE, BOOLEAN],
    "ubyte": [UBYTE],
    "ushort": [USHORT],
    "uint": [UINT0, UINT8, UINT32],
    "ulong": [ULONG0, ULONG8, ULONG64],
    "byte": [0x51],
    "short": [0x61],
    "int": [0x54, INT32],
    "long": [LONG8, LONG64],
    "float": [0x72],
    "double": [0x82],
    "decimal32": [0x74],
    "decimal64": [0x84],
    "decimal128": [0x94],
    "char": [0x73],
    "timestamp": [TIMESTAMP64],
    "uuid": [UUID],
    "binary": [BINARY8, BINARY32],
    "string": [STRING8, STRING32],
    "symbol": [SYMBOL8, SYMBOL32],
    "list": [LIST0, LIST8, LIST32],
    "map": [MAP8, MAP32],
    "array": [ARRAY8, ARRAY32],
}
KINDS: Final[dict[int, str]] = {
    code: kind for kind, codes in CONSTRUCTORS.items() for code in codes
}
UNSIGNED_KINDS: Final = frozenset(["ubyte", "ushort", "uint", "ulong"])
SIGNED_KINDS: Final = frozenset(["byte", "short", "int", "long", "timestamp"])

HEADER: Final = 0x70
DELIVERY_ANNOTATIONS: Final = 0x71
MESSAGE_ANNOTATIONS: Final = 0x72
PROPERTIES: Final = 0x73
APPLICATION_PROPERTIES: Final = 0x74
DATA: Final = 0x75
SEQUENCE: Final = 0x76
VALUE: Final = 0x77
FOOTER: Final = 0x78
SECTION_NAMES: Final = {
    b"amqp:header:list": HEADER,
    b"amqp:delivery-annotations:map": DELIVERY_ANNOTATIONS,
    b"amqp:message-annotations:map": MESSAGE_ANNOTATIONS,
    b"amqp:properties:list": PROPERTIES,
    b"amqp:application-properties:map": APPLICATION_PROPERTIES,
    b"amqp:data:binary": DATA,
    b"amqp:amqp-sequence:list": SEQUENCE,
    b"amqp:amqp-value:*": VALUE,
    b"amqp:footer:map": FOOTER,
}
PROPERTY_NAMES: Final = [
    "message-id",
    "user-id",
    "to",
    "subject",
    "reply-to",
    "correlation-id",
    "content-type",
    "content-encoding",
    "absolute-expiry-time",
    "creation-time",
    "group-id",
    "group-sequence",
    "reply-to-group-id",
]
