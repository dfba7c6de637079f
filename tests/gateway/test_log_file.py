"""The log that `deltawire serve` writes, and the head that a traced request is sent with."""

import os
import socket
from datetime import UTC, datetime, timedelta

import pytest

from deltawire.gateway import _log
from deltawire.gateway._client.heads import request_head
from deltawire.gateway._log import MAX_BATCH_BYTES, LogFile, timestamp
from tests.support.loopback import PATIENCE


@pytest.fixture
def ends():
    """A file that keeps each write apart, and the end from which to read them."""
    file, reader = socket.socketpair(type=socket.SOCK_DGRAM)
    with file, reader:
        reader.settimeout(PATIENCE)
        yield file, reader


def test_a_lone_line_is_written_with_no_other_to_push_it(ends):
    log = LogFile(ends[0])
    for line in (b"one\n", b"two\n"):
        log.write(line)
        assert ends[1].recv(100) == line


def test_a_rush_of_lines_goes_in_few_writes_that_a_pipe_keeps_whole(ends):
    lines, calls = [b"%d %b\n" % (n, b"x" * (n * 7 % 400)) for n in range(200)], []
    log = LogFile(ends[0])
    for line in lines:
        log.write(line)
    while sum(map(len, calls)) < sum(map(len, lines)):
        calls.append(ends[1].recv(1 << 20))
    assert b"".join(calls) == b"".join(lines)
    assert len(calls) < len(lines) / 2
    assert all(call.endswith(b"\n") and len(call) <= MAX_BATCH_BYTES for call in calls)


@pytest.mark.parametrize("is_blocking", [True, False])
def test_each_line_is_written_whole_and_in_order_or_is_counted(monkeypatch, is_blocking):
    monkeypatch.setattr(_log, "MAX_QUEUED_BYTES", 100_000)
    (source, sink), dropped = os.pipe(), []
    os.set_blocking(sink, is_blocking)
    with open(source, "rb") as reader, open(sink, "wb") as file:
        log = LogFile(file, dropped.append)
        for number in range(5000):
            log.write(b"%99d\n" % number)
        assert sum(dropped) > 0
        numbers = [int(reader.readline()) for _ in range(5000 - sum(dropped))]
        log.flush(PATIENCE)
        assert (numbers, log.backlog) == (sorted(set(numbers)), 0)
    dropped.clear()
    log.write(b"to a closed pipe\n")
    log.flush(PATIENCE)
    assert dropped == [1]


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
