# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: binding=False, always_allow_keywords=False, auto_pickle=False
# cython: freethreading_compatible=True, autotestdict=False
"""The compiled core. It knows SSE, JSON syntax, buffers and the lifecycle, and no protocol."""

cimport cython
from foreign cimport *

import json
from types import MappingProxyType, MethodDescriptorType

import orjson

cdef Py_ssize_t MAX_COMPARED_CALLS  # declared, so that its import makes no public name

from deltawire._base.errors import (
    ErrorInfo, LimitExceeded, MalformedReply, disconnected, interrupted, unreadable, wrong_type
)
from deltawire._base.exact_json import (
    exact_dumps, exact_loads, fits_double, plain_loads, too_many_digits
)
from deltawire._base.repeats import is_heartbeat
from deltawire._base.losses import Loss
from deltawire._base.repeats import MAX_COMPARED_CALLS, GrowingPrefixes, SharedId, only_repeats
from deltawire._base.enums import Limits, PartKind, State, StopReason
from deltawire._base.reprs import record_repr as abridged_repr

include "limits.pxi"
include "buffer.pxi"
include "unicode.pxi"
include "json_text.pxi"
include "json_strings.pxi"
include "json_syntax.pxi"
include "json_values.pxi"
include "json_survey.pxi"
include "json_places.pxi"
include "json_count.pxi"
include "framing.pxi"
include "tokenizer.pxi"
include "lifecycle.pxi"
include "output.pxi"
include "parts.pxi"
include "events.pxi"
include "shapes.pxi"
include "assembler.pxi"
include "calls.pxi"
include "tool_assembler.pxi"
include "reading.pxi"
include "event_table.pxi"
include "payloads.pxi"
include "writer.pxi"
include "engine.pxi"
include "partial_json.pxi"
include "fields.pxi"
include "feeding.pxi"
