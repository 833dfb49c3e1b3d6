"""The backup file's format, and what is refused of it."""

import struct
from io import BytesIO
from pathlib import Path
from zlib import crc32

import pytest
from msgspec import msgpack

from tests.fixtures.make_backup import message, write
from warrenmq.admin.backup.format import Section
from warrenmq.cli.ctl.backup.contents import read_contents
from warrenmq.cli.ctl.backup.file import BackupReader
from warrenmq.cli.ctl.session import VerbError

FIXTURE = Path(__file__).parents[1] / "fixtures/backup-1.wmq"
WHOLE = FIXTURE.read_bytes()


def refusal_of(data):
    with pytest.raises(VerbError) as raised:
        read_contents(BackupReader(BytesIO(data), "it"))
    assert raised.value.status == 65
    return str(raised.value)


def written(*sections):
    output = BytesIO()
    write(output, *sections)
    return output.getvalue()


def frames_as_documented():
    magic, version, backup_id, checksum = struct.unpack_from(">16sIQI", WHOLE)
    assert (magic, version, checksum) == (b"WarrenMQ backup\n", 1, crc32(WHOLE[:28]))
    at = 32
    while at < len(WHOLE):
        kind, length, of_payload, of_header = struct.unpack_from(">cIII", WHOLE, at)
        payload = WHOLE[at + 13 : at + 13 + length]
        assert of_header == crc32(struct.pack(">QQ", backup_id, at) + WHOLE[at : at + 9])
        assert of_payload == crc32(payload)
        yield at, kind, payload
        at += 13 + length


def test_the_fixture_is_as_the_manual_says_and_as_this_release_writes_it():
    frames = list(frames_as_documented())
    assert b"".join(kind for _, kind, _ in frames) == b"HDSMSMSMPPSSME"
    urgent = msgpack.decode(frames[7][2])[1]
    assert urgent[:7] == [b"amq.topic", b"key", b"\x18\0\2\5", b"urgent", 6, True, 5]
    assert urgent[7:] == [-1, 0, True, 2, b"", b"", None]
    assert written() == WHOLE
    assert read_contents(BackupReader(BytesIO(WHOLE), "it")).messages == 11


def test_a_file_that_is_cut_anywhere_is_refused():
    assert refusal_of(b"") == "it is not a WarrenMQ backup"
    for size in range(1, len(WHOLE)):
        assert refusal_of(WHOLE[:size]) == f"it is cut short: it ends at byte {size}"


def test_a_file_with_any_byte_changed_is_refused():
    for at in range(len(WHOLE)):
        refusal = refusal_of(WHOLE[:at] + bytes([WHOLE[at] ^ 1 << at % 8]) + WHOLE[at + 1 :])
        assert ("is damaged" if at >= 16 else "is not a WarrenMQ backup") in refusal


def test_a_file_that_lacks_a_frame_or_goes_on_is_refused():
    starts = [at for at, _, _ in frames_as_documented()]
    assert refusal_of(WHOLE[: starts[4]] + WHOLE[starts[6] :]).endswith(f"at byte {starts[4]}")
    assert "goes on after its end" in refusal_of(WHOLE + WHOLE)


def test_a_later_version_or_kind_of_section_is_refused_by_name():
    fields = WHOLE[:16] + struct.pack(">I", 2) + WHOLE[20:28]
    assert "has format version 2" in refusal_of(fields + struct.pack(">I", crc32(fields)))
    assert "the kind 'tape'" in refusal_of(written({Section("tape", "/", "s"): []}))


@pytest.mark.parametrize(
    "messages",
    [
        [message(b"", priority=256)],
        [message(b"long", size=1)],
        [message(b"", size=5), message(b"")],
        [message(b"", size=5)],
        [message(b"", size=500)],
    ],
)
def test_messages_that_make_no_sense_are_refused_despite_their_checksums(messages):
    assert "is malformed at byte" in refusal_of(written({Section("queue", "/", "q"): messages}))
