"""What `/metrics` counts, and its rendering for Prometheus.

Every request pays for counting, and only a scrape pays for rendering. So a request updates one row
of `Counters`, which holds its count, tokens and time together, and a scrape splits the rows into
Prometheus's families. Each label is a name from the config or one of this package's codes, so no
client can make the number of series grow without bound.

Every row's key begins with the client's name, even where its family has no such label, so that a
client can be shown what its own requests added.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

from deltawire._base.enums import State
from deltawire._base.errors import require
from deltawire._core import Usage
from deltawire._exchange.record import Record
from deltawire._exchange.summary import total_usage
from deltawire.gateway._counters import Counters, SharedSlots

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
BUCKETS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0)
TOKEN_KINDS = ("input", "output", "cache_read", "cache_write", "reasoning")
# More is a server's garbage, such as -1 read as unsigned, and would swamp a counter for good.
MAX_TOKENS = 1 << 31

# A row of "requests" is their count, their tokens, the sum of times, and each bucket's count.
_TOKENS, _SECONDS, _FIRST_BUCKET = 1, 6, 7
_WIDTHS = {"requests": _FIRST_BUCKET + len(BUCKETS) + 1}
_WIDTHS |= dict.fromkeys(("tokens", "losses", "corrections", "fallbacks", "log_lines_dropped"), 1)
# Each counter's help and labels. Its name is `deltawire_NAME_total`.
COUNTERS = {
    "requests": ("Requests that have ended", "route upstream client path ending error_kind"),
    "tokens": (
        "Tokens that upstreams reported. Input includes the cache, and output includes reasoning",
        "route upstream client kind",
    ),
    "losses": ("What translation dropped or changed", "route upstream code"),
    "corrections": ("Refused requests that were changed and sent again", "route cause"),
    "fallbacks": ("Upstreams that were passed over for another", "route upstream error_kind"),
    "log_lines_dropped": ("Lines that the log's reader or disk did not take", "stream"),
}
HISTOGRAM = (
    "deltawire_time_to_first_delta_seconds",
    "The time from a streamed request's start to its first output, fallbacks included",
    "route upstream",
)
# The values of the label `ending`.
ENDINGS = {
    "completed": "The client got a whole answer.",
    "failed": "An upstream was asked, and the client got an error.",
    "disconnected": "The upstream's stream was cut.",
    "client_left": "The client hung up first.",
    "refused": "No upstream was asked, as for a wrong key, path or request.",
}


class Metrics:
    """One gateway's counts. prometheus-client is first imported when they are asked for."""

    def __init__(self, shared: SharedSlots | None = None) -> None:
        self._counters = Counters(_WIDTHS, shared)

    def count(self, record: Record, path: str) -> None:
        """Count a request that has ended."""
        route, error = record.route, record.error
        upstream = record.upstream.label if record.upstream else None
        ending, kind = (_ending(record), error.kind.value) if error else ("completed", None)
        # A client can ask for any path, so only the few that lead to a route become labels.
        row = self._counters[
            "requests", record.client, route, upstream, route and path, ending, kind
        ]
        row[0] += 1
        if record.failed_attempts:
            self._count_failed_attempts(record)
        if record.result and record.is_trying:
            _count_tokens(row, total_usage(record.result))
        if record.first_delta:
            seconds = record.first_delta - record.started
            row[_SECONDS] += seconds
            row[_FIRST_BUCKET + bisect_left(BUCKETS, seconds)] += 1
        if record.request_losses or record.reply_losses or record.corrections or record.fallbacks:
            self._count_detours(record, upstream)

    def count_dropped_lines(self, stream: str, lines: int) -> None:
        """Count lines that were lost on their way to "stdout" or "stderr"."""
        self._counters["log_lines_dropped", None, stream][0] += lines

    def render(self, client: str | None = None) -> bytes:
        """Return metrics in Prometheus's text format: those of one client's requests, or all."""
        page = SimpleNamespace(collect=partial(self._families, client))
        text: bytes = require("prometheus_client", "gateway").generate_latest(page)
        return text

    def _families(self, client: str | None) -> Iterator[Any]:
        """Yield the families of metrics, as prometheus-client asks them of a collector."""
        from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

        counts, times = self._tables(client)
        for table, (meaning, names) in COUNTERS.items():
            counter = CounterMetricFamily(f"deltawire_{table}", meaning, labels=names.split())
            for labels, value in sorted(counts[table].items()):
                counter.add_metric(labels, value)
            yield counter
        name, meaning, names = HISTOGRAM
        histogram = HistogramMetricFamily(name, meaning, labels=names.split())
        for labels, (seconds, *buckets) in sorted(times.items()):
            bounds = [*map(str, BUCKETS), "+Inf"]
            histogram.add_metric(labels, [*zip(bounds, accumulate(buckets), strict=True)], seconds)
        yield histogram

    def _count_failed_attempts(self, record: Record) -> None:
        """Count the tokens of attempts that did not serve, each under its own upstream."""
        client, route = record.client, record.route
        for attempt in record.failed_attempts:
            row = [0] * _SECONDS
            _count_tokens(row, attempt.usage)
            for kind, tokens in zip(TOKEN_KINDS, row[_TOKENS:], strict=True):
                if tokens:
                    key = "tokens", client, route, attempt.upstream, client, kind
                    self._counters[key][0] += tokens

    def _count_detours(self, record: Record, upstream: str | None) -> None:
        """Count what few requests have: losses, corrections and fallbacks."""
        counters, client, route = self._counters, record.client, record.route
        for loss in record.losses:
            counters["losses", client, route, upstream, loss.code][0] += 1
        for cause in record.corrections:
            counters["corrections", client, route, cause][0] += 1
        for entry in record.passed_over[: record.fallbacks]:
            counters["fallbacks", client, route, entry["upstream"], entry["error_kind"]][0] += 1

    def _tables(
        self, only: str | None
    ) -> tuple[dict[str, dict[Any, float]], dict[Any, list[float]]]:
        """Each counter's values and the histogram's, by their labels, for one client or all."""
        counts: dict[str, dict[Any, float]] = {table: {} for table in COUNTERS}
        times: dict[Any, list[float]] = {}
        for key, row in self._counters.totals().items():
            table, client, *labels = [part or "" for part in key]
            if only not in (None, client):
                continue
            if table == "requests":
                labels.insert(2, client)
            counts[table][tuple(labels)] = counts[table].get(tuple(labels), 0) + row[0]
            for kind, tokens in zip(TOKEN_KINDS, row[_TOKENS:_SECONDS], strict=False):
                if tokens:
                    whose = *labels[:3], kind
                    counts["tokens"][whose] = counts["tokens"].get(whose, 0) + tokens
            if any(timed := row[_SECONDS:]):
                so_far = times.get(where := tuple(labels[:2]), [0.0] * len(timed))
                times[where] = [a + b for a, b in zip(so_far, timed, strict=True)]
        return counts, times


def _count_tokens(row: Any, usage: Usage) -> None:
    """Add a reply's tokens to its row of "requests", in the order of `TOKEN_KINDS`."""
    sent, made = usage.input_tokens or 0, usage.output_tokens or 0
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    reasoning = usage.reasoning_tokens or 0
    if sent + made + read + written + reasoning < MAX_TOKENS:
        row[1] += sent
        row[2] += made
        if read or written or reasoning:
            row[3] += read
            row[4] += written
            row[5] += reasoning


def _ending(record: Record) -> str:
    """Return the `ending` label of a request that did not complete."""
    if record.has_client_left:
        return "client_left"
    if record.upstream is None:
        return "refused"
    is_cut = record.result and record.result.state not in (State.COMPLETED, State.FAILED)
    return "disconnected" if is_cut else "failed"
