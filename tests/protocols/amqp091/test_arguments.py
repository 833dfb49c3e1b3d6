"""Reading methods and writing frames, against pika's codec."""

import pika.frame
import pytest
from hypothesis import given
from hypothesis import strategies as st
from librt.strings import BytesWriter
from pika import spec

from warrenmq.core.errors import BrokerError, NotFoundError, OutcomeUnknownError
from warrenmq.core.message.tables import decode_table
from warrenmq.protocols.amqp091.codec import methods
from warrenmq.protocols.amqp091.codec.arguments import Arguments, flag, long_long, short_string
from warrenmq.protocols.amqp091.codec.errors import FrameError
from warrenmq.protocols.amqp091.codec.frames import write_content_header, write_method
from warrenmq.protocols.amqp091.codec.replies import reply_for

names = st.text(max_size=60)
tables = st.dictionaries(names, st.booleans() | st.integers(-(2**63), 2**63 - 1), max_size=3)
declarations = st.tuples(names, st.lists(st.booleans(), min_size=5, max_size=5), tables)


def declare_payload(name, flags, table):
    method = spec.Queue.Declare(0, name, *flags, table)
    return pika.frame.Method(1, method).marshal()[7:-1]


def read_declare(payload):
    arguments = Arguments(payload)
    arguments.short()
    fields = arguments.name(), arguments.flags(5), decode_table(arguments.table())
    arguments.end()
    return fields


def test_every_method_id_is_the_one_that_pika_knows():
    theirs = {m.NAME.upper().replace(".", ""): index for index, m in spec.methods.items()}
    ours = {name.replace("_", ""): value for name, value in vars(methods).items() if name.isupper()}
    assert theirs.keys() - ours.keys() == {"CONNECTIONSECURE", "CONNECTIONSECUREOK"}
    assert all(ours[name] == theirs[name] for name in theirs.keys() & ours.keys())


@given(declarations)
def test_arguments_come_out_as_they_went_in(declaration):
    assert read_declare(declare_payload(*declaration)) == declaration


@given(declarations)
def test_a_method_cut_short_or_padded_is_refused(declaration):
    payload = declare_payload(*declaration)
    for wrong in [payload[:size] for size in range(len(payload))] + [payload + b"\0"]:
        with pytest.raises(FrameError):
            read_declare(wrong)


@given(declarations, st.integers(min_value=0), st.integers(0, 255))
def test_a_damaged_method_is_refused_or_read(declaration, position, byte):
    damaged = bytearray(declare_payload(*declaration))
    damaged[position % len(damaged)] = byte
    try:
        name, _, _ = read_declare(bytes(damaged))
    except FrameError:
        return
    assert short_string(name.encode()) in damaged


@given(st.integers(0, 65535), st.integers(0, 2**63 - 1), st.booleans())
def test_frames_are_written_as_pika_writes_them(channel, number, multiple):
    out = BytesWriter()
    write_method(out, channel, methods.BASIC_ACK, long_long(number) + flag(multiple))
    write_content_header(out, channel, b"\0\0", number)
    assert out.getvalue() == (
        pika.frame.Method(channel, spec.Basic.Ack(number, multiple)).marshal()
        + pika.frame.Header(channel, number, pika.BasicProperties()).marshal()
    )


@given(st.text(min_size=40, max_size=300))
def test_a_reply_text_fits_a_short_string_and_ends_on_a_whole_character(text):
    error = NotFoundError(text)
    encoded = reply_for(error).text(error)
    assert len(encoded) <= 255
    assert f"NOT_FOUND - {text}".startswith(encoded.decode().removesuffix("..."))


@pytest.mark.parametrize(
    ("error", "code", "closes_connection"),
    [(OutcomeUnknownError(), 406, False), (BrokerError(), 541, True)],
)
def test_an_error_without_a_row_of_its_own_takes_its_parents(error, code, closes_connection):
    reply = reply_for(error)
    assert (reply.code, reply.closes_connection) == (code, closes_connection)
