"""The streams of the corpus. Only those kept as they were on the wire."""

import json
from functools import cache

import pytest

from tests.support import CORPUS, NO_CORPUS, frames


@cache
def recorded(protocol):
    """Each stream as a list of frames."""
    if not CORPUS.is_dir():
        pytest.skip(NO_CORPUS)
    files = json.loads((CORPUS / "manifest.json").read_bytes())["files"]
    wanted = ("stream", protocol, "wire")
    paths = [f["path"] for f in files if (f["kind"], f["protocol"], f["fidelity"]) == wanted]
    return [frames((CORPUS / path).read_bytes()) for path in paths]


def readable_by(streams, *readers):
    """The streams that none of the readers crashes on."""

    def is_readable(stream):
        try:
            for read in readers:
                read(stream)
        except Exception:
            return False
        return True

    return [stream for stream in streams if is_readable(stream)]
