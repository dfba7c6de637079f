"""`--capture`: which exchanges are saved, what is masked, and the bounds."""

import json
import stat

from deltawire.cli import main
from deltawire.gateway import Gateway
from tests.gateway.operating import SEARCH, bearer, error, lines, routes, written
from tests.support.harness import (
    Command,
    ask,
    config_for,
    hosted,
    model,
    question,
    says,
    up_to,
    wait_for,
)
from tests.support.loopback import Loopback, Reply

KEYS = {"UP": "upstream/key+1", "TEAM": "header-secret", "WEB": "short", "CI": "anothers-key"}
OPENING, _ = up_to(says("chat", "one", "two"), "one")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_failure_is_saved_masked_in_files_that_the_commands_read(tmp_path, capsys, both_ways):
    secrets = [*KEYS.values(), "query-secret", "cookie-secret", "their-cookie"]
    quoted = " ".join(secrets[:-1])
    headers = {"x-request-id": "req_77", "set-cookie": secrets[-1]}
    refusal = error(401, f"Wrong: {quoted} upstream%2Fkey%2B1", headers)
    with Loopback(refusal) as first, Loopback(Reply(OPENING, end="reset")) as second:
        own = 'key_env = "UP"\nheaders_env.x-team = "TEAM"'
        top = 'clients.web.key_env = "WEB"\nclients.ci.key_env = "CI"'
        text = routes((first, own), (second, ""), top=top).replace("/v1", "/v1?k=query-secret", 1)
        folder, prompt = tmp_path / "new" / "captures", f"{quoted} {'long ' * 20_000}"
        with Command(
            tmp_path, "--config", written(tmp_path, text), "--capture", folder, **KEYS
        ) as c:
            ask(c.url, "messages", {"x-api-key": "short", "cookie": "cookie-secret"}, text=prompt)
            name = lines(c, 1)[0]["capture"]
    files = {path.name.removeprefix(f"{name}."): path for path in folder.iterdir()}
    tries = {f"{number}.{kind}" for number in (1, 2) for kind in ("sent.json", "reply.http")}
    assert files.keys() == {"request.json", "about.json", *tries}
    assert (mode(folder), {mode(path) for path in files.values()}) == (0o700, {0o600})
    saved = "".join(path.read_text() for path in files.values())
    assert [secret for secret in [*secrets, "key%2B1"] if secret in saved] == []
    masked = prompt.replace(quoted, " ".join(["[key]"] * 6))
    assert json.loads(files["request.json"].read_text()) == question("messages", masked)
    assert files["2.reply.http"].read_bytes().endswith(b"\r\n\r\n" + b"".join(OPENING))
    assert json.loads(files["about.json"].read_text())["log"] == c.records[0]

    assert main(["convert", str(files["request.json"]), "--to", "chat"]) == 0
    assert main(["convert", str(files["1.sent.json"]), "--to", "responses"]) == 0
    capsys.readouterr()
    for file, expected in (
        ("1.reply.http", (401, "failed")),
        ("2.reply.http", (200, "disconnected")),
    ):
        assert main(["inspect", str(files[file]), "--json"]) == 1
        report = json.loads(capsys.readouterr().out)
        assert (report["status"], report["state"]) == expected


def test_a_refusal_is_saved_but_no_success_and_nothing_of_a_stranger(tmp_path):
    with Loopback(model("chat", says("chat", "hi"))) as server:
        path = written(tmp_path, routes((server, ""), top='capture = "captures"'))
        with Command(tmp_path, "--config", path, DELTAWIRE_CLIENT_KEYS="ours") as command:
            ask(command.url, "messages", bearer("ours"))
            ask(command.url, "messages", bearer("wrong"), tools=SEARCH)
            ask(command.url, "messages", bearer("ours"), tools=SEARCH)
            success, stranger, refusal = lines(command, 3)
    assert "capture" not in success | stranger
    names = sorted(path.name for path in (tmp_path / "captures").iterdir())
    assert names == [f"{refusal['capture']}.{ending}.json" for ending in ("about", "request")]


def test_each_capture_and_the_folder_are_bounded(tmp_path, logged):
    (tmp_path / "notes.txt").write_text("mine")
    tmp_path.chmod(0o755)
    limit = 160_000
    with Loopback(Reply(b"." * 50_000, 500)) as server:
        config = config_for((server, "chat"), capture=str(tmp_path), capture_max_bytes=limit)
        with hosted(app := Gateway(config)) as url:
            for count in range(1, 21):
                ask(url, "chat", text="word " * 2000)
                name = logged(count)[-1]["capture"]
                wait_for(lambda: not app._service.captures._waiting)
    sizes = {path.name: path.stat().st_size for path in tmp_path.iterdir()}
    assert limit * 0.9 < sum(sizes.values()) <= limit
    assert not any(file.startswith(logged(20)[0]["capture"]) for file in sizes)
    assert limit // 16 < sizes[f"{name}.1.reply.http"] < limit // 16 + 500
    assert f"{name}.request.json" not in sizes
    assert json.loads((tmp_path / f"{name}.about.json").read_text())["whole"] is False
    assert (sizes["notes.txt"], mode(tmp_path)) == (4, 0o755)
