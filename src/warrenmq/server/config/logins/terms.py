"""Readers for the Erlang terms of a backend in advanced.config. Each raises `ValueError`."""


def text(term: object) -> str:
    """An atom, a string or a binary."""
    if isinstance(term, bytes):
        return term.decode()
    if not isinstance(term, str):
        raise ValueError(f"expected a string, not {term!r:.100}")
    return str(term)


def texts(term: object) -> tuple[str, ...]:
    """A list of strings, or one with spaces."""
    return tuple(map(text, term) if isinstance(term, list) else text(term).split())


def table(term: object) -> dict[str, object]:
    """A map, or a list of pairs."""
    pairs = list(term.items()) if isinstance(term, dict) else term
    if not isinstance(pairs, list) or not all(isinstance(p, tuple) and len(p) == 2 for p in pairs):
        raise ValueError("expected a map, or a list of pairs")
    return {text(key): value for key, value in pairs}
