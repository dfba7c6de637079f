"""The commands in `deploy/`, run as their platforms would run them."""

import json
import re
import shlex
import textwrap

from deltawire.cli import main
from tests.gateway.operating import bearer, lines, routes, scrape, written
from tests.support import ROOT
from tests.support.harness import Command, ask, http, model, result_of, says
from tests.support.loopback import Loopback

CONFIG = "/etc/deltawire/gateway.toml"
KEYS = {"CI_KEY": "key-of-ci", "PROMETHEUS_KEY": "key-of-prometheus", "UPSTREAM_KEY": "theirs"}


def deployed(name):
    return (ROOT / "deploy" / name).read_text()


def test_the_manifests_config_serves_and_answers_its_probes(tmp_path, redis_server):
    manifest = deployed("kubernetes.yaml")
    config = textwrap.dedent(re.search(r"gateway\.toml: \|\n(.*?)---", manifest, re.DOTALL)[1])
    with Loopback(model("messages", says("messages", "Hello."))) as server:
        path = written(tmp_path, re.sub(r"https://[\w.]+", server.url, config))
        given = {CONFIG: path, "$(REDIS_URL)": redis_server.url}
        listed = re.search(r"args: \[(.*)\]", manifest)[1].split(", ")
        with Command(tmp_path, *[given.get(each, each) for each in listed], **KEYS) as command:
            probes = re.findall(r"httpGet: \{ path: ([^,]+)", manifest)
            assert [http().get(command.url + each).status_code for each in probes] == [200] * 3
            assert result_of(ask(command.url, "chat", bearer("key-of-ci")), "chat").text == "Hello."
            assert ask(command.url, "chat", bearer("key-of-prometheus")).status_code == 403
            lines(command, 2)
            assert (
                scrape(command.url, bearer("key-of-prometheus"))("tokens_total", client="ci") == 12
            )


def test_the_units_and_the_images_flags_are_valid(tmp_path, monkeypatch):
    monkeypatch.setenv("DELTAWIRE_CLIENT_KEYS", "key-of-ci")
    unit = re.findall(r"=/opt/deltawire/bin/(deltawire .*)", deployed("deltawire.service"))
    entry, default = map(json.loads, re.findall(r"^\w+ (\[.*)", deployed("Containerfile"), re.M))
    assert len(unit) == 2
    with Loopback() as server:
        path = str(written(tmp_path, routes((server, ""))))
        for _, *arguments in (*map(shlex.split, unit), entry + default):
            assert main([*(path if each == CONFIG else each for each in arguments), "--check"]) == 0
