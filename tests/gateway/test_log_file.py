"""The log that `deltawire serve` writes, and the head that a traced request is sent with."""

import asyncio
import io
from datetime import UTC, datetime, timedelta

import pytest

from deltawire.gateway._client.heads import request_head
from deltawire.gateway._log import BATCH_SECONDS, MAX_BATCH_BYTES, LogFile, timestamp


class Writes(io.RawIOBase):
    def __init__(self):
        self.calls = []

    def writable(self):
        return True

    def write(self, data):
        self.calls.append(bytes(data))
        return len(data)


def test_a_lone_line_is_written_at_once():
    log = LogFile(io.BufferedWriter(raw := Writes()))
    log.write(b"one\n", 1.0)
    log.write(b"two\n", 2.0)
    assert raw.calls == [b"one\n", b"two\n"]


@pytest.mark.parametrize("buffer_size", [1024, 4096, 1 << 17])
def test_a_rush_of_lines_goes_in_few_writes_that_a_pipe_keeps_whole(buffer_size):
    lines, raw = [b"%d %b\n" % (n, b"x" * (n * 7 % 400)) for n in range(200)], Writes()

    async def rush():
        log = LogFile(io.BufferedWriter(raw, buffer_size))
        for line in lines:
            log.write(line, 1.0)
        await asyncio.sleep(2 * BATCH_SECONDS)
        assert b"".join(raw.calls) == b"".join(lines)

    asyncio.run(rush())
    assert len(raw.calls) < len(lines) / 2
    assert all(call.endswith(b"\n") and len(call) <= MAX_BATCH_BYTES for call in raw.calls)


def test_the_time_is_written_as_datetime_writes_it():
    moment = datetime.fromisoformat(text := timestamp())
    assert moment.isoformat(timespec="milliseconds") == text
    assert abs(datetime.now(UTC) - moment) < timedelta(seconds=30)


def test_trace_headers_are_added_to_the_kept_head_and_checked():
    plain = request_head("POST", "http://a/b", {"x": "y"})[1]
    traced = request_head("POST", "http://a/b", {"x": "y", "traceparent": "p", "tracestate": "s"})
    assert traced[1] == plain + b"traceparent: p\r\ntracestate: s\r\n"
    with pytest.raises(ValueError, match="holds a character"):
        request_head("POST", "http://a/b", {"traceparent": "p\r\nx: y"})
