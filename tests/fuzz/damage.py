"""Ways to spoil good input, aimed at lengths, tags and boundaries."""

from itertools import pairwise

EDGES = [b"\0", b"\x01", b"\x7f", b"\x80", b"\xce", b"\xff", b"\0\0\0\0", b"\xff\xff\xff\xff"]


def damaged(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 1, 2, 5])):
        at = random.randint(0, len(data))
        end = at + random.choice([1, 2, 4, 8, 50])
        match random.randrange(7):
            case 0 if at < len(data):
                data[at] ^= 1 << random.randrange(8)
            case 1 | 2:
                edge = random.choice(EDGES)
                data[at : at + len(edge)] = edge
            case 3:
                del data[at:end]
            case 4:
                data[at:at] = data[random.randint(0, at) :][: end - at]
            case 5:
                del data[at:]
            case _:
                data[at:end] = random.randbytes(end - at)
    return bytes(data)


def in_pieces(data, random):
    """As a socket might deliver it."""
    cuts = {random.randint(0, len(data)) for _ in range(random.choice([0, 0, 1, 4]))}
    return [data[start:end] for start, end in pairwise(sorted({0, len(data), *cuts}))]
