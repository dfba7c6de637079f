"""What a filtered reply shows to its reader."""

from deltawire import StreamError, stream, translate_response
from tests.support import PROTOCOLS, frames, spelled_out, translate


def shown(source, body, filters):
    """The events and the result of a wrapper, whether or not the stream completes."""
    events = []
    reader = stream(frames(body), source, filters=filters)
    try:
        events += reader
    except StreamError as error:
        return events, error.result
    return events, reader.result


def outputs(source, body, filters):
    events, result = shown(source, body, filters)
    yield spelled_out([events, result, result.native, [getattr(e, "native", None) for e in events]])
    for target in PROTOCOLS:
        yield translate(source, target, frames(body), filters=filters)[0].decode()
        yield translate_response(body, source, target, filters=filters).content.decode()
