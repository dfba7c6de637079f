"""The commands in `deploy/`, run as their platforms would run them."""

import json
import re
import shlex
import textwrap
from types import SimpleNamespace

import pytest

from deltawire.cli import _gateway_flags, _programs, main
from deltawire.gateway import ConfigError, load_config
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
        listed = re.search(r"args: \[(.*)\]", manifest)[1].split(", ")
        assert listed == ["--config", CONFIG]  # A secret here would show in the list of processes.
        with Command(tmp_path, "--config", path, REDIS_URL=redis_server.url, **KEYS) as command:
            probes = re.findall(r"httpGet: \{ path: ([^,]+)", manifest)
            assert [http().get(command.url + each).status_code for each in probes] == [200] * 3
            assert result_of(ask(command.url, "chat", bearer("key-of-ci")), "chat").text == "Hello."
            assert ask(command.url, "chat", bearer("key-of-prometheus")).status_code == 403
            lines(command, 2)
            assert (
                scrape(command.url, bearer("key-of-prometheus"))("tokens_total", client="ci") == 12
            )


@pytest.mark.parametrize(
    ("key", "url"), [("store", "redis://:hunter2@db.test"), ("proxy", "http://u:hunter2@via.test")]
)
def test_a_url_with_a_password_can_come_from_the_environment(key, url, tmp_path, monkeypatch):
    def file(top):
        return written(tmp_path, routes((SimpleNamespace(url="http://host.test"), ""), top=top))

    def served(*flags):
        assert main(["serve", *map(str, flags), "--check"]) == 0
        return getattr(checked.pop(), key)

    checked, named, other = [], f'{key}_env = "ITS_URL"', url.replace("hunter2", "other")
    monkeypatch.setattr("deltawire.gateway._resources.check_resources", checked.append)
    with pytest.raises(ConfigError, match=f"{key}_env: the environment variable ITS_URL is not"):
        load_config(file(named))
    monkeypatch.setenv("ITS_URL", url)
    assert getattr(load_config(file(named)), key) == url
    with pytest.raises(ConfigError, match="not both"):
        load_config(file(f'{named}\n{key} = "{other}"'))

    variable = _gateway_flags.URL_VARIABLES[key]
    monkeypatch.setenv(variable, other)
    assert served("--upstream", "http://host.test") == served("--config", file("")) == other
    assert served("--config", file(named)) == served("--config", file(""), f"--{key}", url) == url
    offer = _programs.Offer("http://127.0.0.1:1", "key", None, None, False)
    assert variable not in _programs.environment(["sh"], offer, {variable: url}, ())


@pytest.mark.parametrize("url", [":hunter2@db.test:6379", "redis:/:hunter2@db.test"])
def test_a_url_without_its_scheme_does_not_become_a_file(url, tmp_path, monkeypatch):
    monkeypatch.setenv("ITS_URL", url)
    text = routes((SimpleNamespace(url="http://host.test"), ""), top='store_env = "ITS_URL"')
    with pytest.raises(ConfigError, match=r"store_env: .* lacks its scheme") as raised:
        load_config(written(tmp_path, text))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("top", ['store = ":memory:"', 'store_env = "ITS_URL"'])
def test_a_store_in_memory_does_not_become_a_file(top, tmp_path, monkeypatch):
    monkeypatch.setenv("ITS_URL", ":memory:")
    text = routes((SimpleNamespace(url="http://host.test"), ""), top=top)
    assert load_config(written(tmp_path, text)).store == ":memory:"


def test_the_units_and_the_images_flags_are_valid(tmp_path, monkeypatch):
    monkeypatch.setenv("DELTAWIRE_CLIENT_KEYS", "key-of-ci")
    unit = re.findall(r"=/opt/deltawire/bin/(deltawire .*)", deployed("deltawire.service"))
    entry, default = map(json.loads, re.findall(r"^\w+ (\[.*)", deployed("Containerfile"), re.M))
    assert len(unit) == 2
    with Loopback() as server:
        path = str(written(tmp_path, routes((server, ""))))
        for _, *arguments in (*map(shlex.split, unit), entry + default):
            assert main([*(path if each == CONFIG else each for each in arguments), "--check"]) == 0
