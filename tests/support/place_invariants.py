"""What must hold of the scanners that find places in a request, whatever its bytes."""

from deltawire._core import (
    array_start,
    contains,
    entry_starts,
    loads,
    long_runs,
    may_round,
    objects_end,
)


def check_places(text, size):
    """The scanners stay in bounds, and agree with a parser about the array under the name `k`."""
    start, starts, word = array_start(text, b"k"), entry_starts(text, b"k"), text[size:][:size]
    assert start == -1 or text[start] == ord("[")
    assert all(start < at < len(text) for at in starts)
    for first, last in long_runs(text, size):
        assert last - first >= size and not set(text[first:last]) & set(b'"\\')
    for sought in (word, word[::-1]):
        assert contains(text, sought) == (sought in text)
    may_round(text)
    for at in (-1, size, len(text), *starts):
        assert (end := objects_end(text, at)) == -1 or text[end] == ord("]")
    try:
        parsed = loads(text)
    except ValueError:
        return
    if starts and parsed["k"]:
        assert len(starts) == len(parsed["k"])
        for index, at in enumerate(starts):
            assert loads(text[: start + 1] + text[at:])["k"] == parsed["k"][index:]
            if all(type(entry) is dict for entry in parsed["k"][index:]):
                assert loads(b"[%b]" % text[at : objects_end(text, at)]) == parsed["k"][index:]
            else:
                assert objects_end(text, at) == -1
