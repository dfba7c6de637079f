import pytest

from deltawire.probe import CHECKS, Target, probe
from deltawire.requests import Profile
from tests.probe.endpoint import MODEL, Endpoint, serve, verdicts
from tests.support import PROTOCOLS, chat, chunk
from tests.support.loopback import Loopback, Reply, json_reply

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
ALL_PASS = dict.fromkeys(CHECKS, "pass")

# Each fault with the one check that it fails, and words from the evidence.
FAULTS = {
    "drops_system": ("text", "the system message is ignored"),
    "drops_developer": ("text", "the developer message is ignored"),
    "ignores_none": ("no-call", "although tool_choice was none"),
    "pairs_by_position": ("parallel", "mixed up"),
    "shares_call_id": ("parallel", "repeats an id"),
    "no_ending": ("arguments", "before the end of the stream"),
    "latin_1": ("arguments", "characters were damaged"),
    "ignores_strict": ("strict", "Atlantis"),
    "ignores_schema": ("structured", "is not JSON"),
    "loose_schema": ("structured", "breaks the schema's 'enum'"),
    "drops_errors": ("tool-error", "the error result is ignored"),
    "drops_history": ("continuity", "the replayed turn is ignored"),
    "alters_state": ("reasoning", "refused on replay"),
    "hides_cut": ("cut", "a stream cut in the arguments"),
    "repairs_cut": ("cut", "cut arguments were closed"),
    "closes_between": ("cut", "cut between parameters were closed"),
    "ignores_limit": ("cut", "limit of 40 tokens is ignored"),
    "error_as_500": ("api-error", "HTTP 500"),
    "error_as_html": ("api-error", "web page"),
}


def run(protocol, *faults, **options):
    with serve(*faults) as server:
        return probe(Target(server.url, protocol, MODEL), **options)[0]


@each_protocol
def test_a_conforming_server_passes(protocol):
    report = run(protocol)
    assert verdicts(report) == ALL_PASS
    assert not report.failed
    assert all(finding.evidence and finding.requests for finding in report.findings.values())


@each_protocol
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_its_check_and_no_other(protocol, fault):
    check, words = FAULTS[fault]
    report = run(protocol, fault)
    assert verdicts(report) == ALL_PASS | {check: "fail"}
    finding = report.findings[check]
    assert words in finding.evidence and finding.cause and finding.fix


@each_protocol
@pytest.mark.parametrize(
    ("fault", "words", "also"),
    [
        ("drops_results", "the tool's result is ignored", {"parallel"}),
        ("no_call_id", "has no id", {"parallel"}),
        (
            "renames_tool",
            "functions.get_weather",
            {"parallel", "arguments", "strict", "tool-error"},
        ),
    ],
)
def test_a_broken_call_cycle_fails_with_the_checks_that_stand_on_it(protocol, fault, words, also):
    report = run(protocol, fault)
    assert {name for name, v in verdicts(report).items() if v == "fail"} == {"call", *also}
    assert words in report.findings["call"].evidence


@pytest.mark.parametrize(
    ("fault", "verdict"), [("ignores_previous_id", "fail"), ("refuses_previous_id", "degraded")]
)
def test_previous_response_id(fault, verdict):
    assert verdicts(run("responses", fault)) == ALL_PASS | {"continuity": verdict}


@each_protocol
@pytest.mark.parametrize(
    ("fault", "changed"),
    [
        ("eager", {"no-call": "degraded"}),
        ("loops", {"tool-error": "degraded"}),
        ("whole_arguments", {"arguments": "degraded"}),
        ("no_request_id", {"api-error": "degraded"}),
        ("refuses_forcing", {"call": "degraded"}),
        ("refuses_strict", {"strict": "unsupported"}),
        ("refuses_schema", {"structured": "unsupported"}),
        ("no_reasoning", {"reasoning": "unsupported"}),
        ("thinks_long", {}),
        ("no_usage", {}),
        ("answers_nothing", {}),
    ],
)
def test_a_shortcoming_is_no_failure(protocol, fault, changed):
    assert verdicts(run(protocol, fault)) == ALL_PASS | changed


@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_a_refused_developer_role_degrades(protocol):
    assert verdicts(run(protocol, "refuses_developer")) == ALL_PASS | {"text": "degraded"}


@each_protocol
def test_a_weak_model_is_not_blamed_on_the_server(protocol):
    report = run(protocol, "weak")
    unsure = ("text", "call", "parallel", "tool-error", "continuity")
    assert verdicts(report) == ALL_PASS | dict.fromkeys(unsure, "inconclusive")
    assert all("model's choice" in report.findings[name].cause for name in unsure)


@each_protocol
def test_calls_are_checked_under_auto_where_the_profile_cannot_force_one(protocol):
    with serve() as server:
        report = probe(Target(server.url, protocol, MODEL, profile={"tool_choice": "auto"}))[0]
    assert verdicts(report) == ALL_PASS | {"call": "degraded"}
    assert "cannot be forced" in report.findings["call"].evidence


@each_protocol
@pytest.mark.parametrize("other", ["closes_between", "no_usage"])
def test_a_cut_that_is_hidden_only_between_parameters_fails(protocol, other):
    finding = run(protocol, "hides_between", other, checks="cut").findings["cut"]
    assert finding.verdict == "fail" and "between the parameters" in finding.evidence


def test_an_undecided_check_says_that_its_call_could_not_be_forced():
    finding = run("chat", "chatter", "refuses_forcing", checks="cut").findings["cut"]
    assert finding.verdict == "inconclusive" and "a forced call is refused" in finding.evidence


def test_a_weak_model_does_not_hide_a_dropped_instruction():
    assert verdicts(run("chat", "weak", "drops_developer", checks="text")) == {"text": "fail"}


@pytest.mark.parametrize("usage", ["no_usage", "fixed_usage"])
def test_without_real_token_counts_a_lost_result_is_inconclusive(usage):
    finding = run("chat", "drops_results", usage, checks="call").findings["call"]
    assert finding.verdict == "inconclusive" and "cannot tell" in finding.cause


@pytest.mark.parametrize(("fault", "words"), [("loops", "called again"), ("invents", "invented")])
@pytest.mark.parametrize(("usage", "verdict"), [((), "degraded"), (("no_usage",), "fail")])
def test_a_mishandled_error_fails_unless_the_server_is_cleared(fault, words, usage, verdict):
    finding = run("chat", fault, *usage, checks="tool-error").findings["tool-error"]
    assert finding.verdict == verdict and words in finding.evidence
    assert len(finding.requests) <= 5


@each_protocol
def test_no_tool_check_passes_on_a_server_without_tools(protocol):
    found = verdicts(run(protocol, "refuses_tools"))
    assert found["call"] == "fail"
    passed = {name for name in found if found[name] == "pass"}
    assert passed == {"text", "structured", "continuity", "api-error"}


@pytest.mark.parametrize(
    "reply",
    [
        Reply(chat(chunk({"content": "Happy to help!"}))),
        Reply(b"Happy to help!", headers={"content-type": "text/plain"}),
        json_reply({"status": "ok"}),
        Reply(b""),
    ],
)
def test_chatter_fails(reply):
    with Loopback(reply) as server:
        found = verdicts(probe(Target(server.url, "chat", MODEL))[0])
    assert found["call"] == found["structured"] == found["api-error"] == "fail"
    assert {name for name in found if found[name] == "pass"} <= {"no-call"}


def test_text_that_ends_at_each_limit_was_cut():
    def reply(request):
        usage = {"prompt_tokens": 5, "completion_tokens": request.json["max_completion_tokens"]}
        return Reply(chat(chunk({"content": "and so on"}, usage=usage)))

    with Loopback(reply) as server:
        finding = probe(Target(server.url, "chat", MODEL), checks="cut")[0].findings["cut"]
    assert finding.verdict == "fail" and "at its limit of 16 tokens" in finding.evidence


def test_a_rate_limit_is_inconclusive():
    busy = json_reply({"error": {"message": "slow down"}}, 429)
    with Loopback(Reply(chat(chunk({"content": "OK"}))), busy) as server:
        report = probe(Target(server.url, "chat", MODEL))[0]
    assert set(verdicts(report).values()) == {"inconclusive"}
    assert len(server.requests) == 1 + len(CHECKS)


def test_the_worst_of_several_runs_stands():
    good, bad = Endpoint((), None, PROTOCOLS), Endpoint(["ignores_schema"], None, PROTOCOLS)
    with Loopback(good, good, bad, good) as server:
        report = probe(Target(server.url, "chat", MODEL), checks="structured", repeat=3)[0]
    finding = report.findings["structured"]
    assert (finding.verdict, finding.runs) == ("fail", ("pass", "fail", "pass"))
    durations = sorted(request.duration for request in finding.requests)
    assert finding.as_dict()["timings"]["duration"] == {"p50": durations[1], "p95": durations[2]}
    assert report.usage["cache_read_tokens"] == 8 and report.usage["cache_write_tokens"] is None


def test_a_budget_profile_sends_a_budget_that_fits():
    with serve() as server:
        target = Target(server.url, "messages", MODEL, profile=Profile(thinking="budget"))
        probe(target, checks="reasoning")
    body = server.requests[1].json
    assert body["thinking"] == {"type": "enabled", "budget_tokens": 1024}
    assert body["max_tokens"] > 1024


@pytest.mark.parametrize("fault", [None, "drops_system", "drops_history", "alters_state"])
def test_gemini_is_probed(fault):
    """Its calls come in one piece, and one that is cut does not come at all."""
    with serve(fault, protocols=["gemini"]) as server:
        (report,) = probe(Target(server.url, "gemini", MODEL))
    failed = {FAULTS[fault][0]: "fail"} if fault else {}
    assert verdicts(report) == ALL_PASS | failed
