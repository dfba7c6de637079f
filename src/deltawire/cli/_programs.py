"""What `deltawire run` tells a program, so that it talks to the gateway and to nothing else.

Any program gets the variables that the vendors' SDKs read. The agents need more, and all get it
without a file: Claude Code and Gemini CLI in variables, and Codex in `-c KEY=VALUE` arguments.
"""

import os
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from deltawire._core import dumps
from deltawire.cli._gateway_flags import CLIENT_KEYS, UPSTREAM_KEY, URL_VARIABLES

# Each of these runs the package that one of its arguments names.
_LAUNCHERS = ("npx", "bunx", "pnpx")
_AGENT = re.compile(
    r"(?:@openai/|@anthropic-ai/|@google/)?(claude|codex|gemini)(?:-code|-cli)?(?:@.*)?"
).fullmatch
# How the names of the models begin that each agent asks for when it is told none.
_OWN_MODELS = {"claude": "claude", "codex": "gpt", "gemini": "gemini"}
# These would lead a program past the gateway, or make it send a credential in place of its key.
_RIVALS = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "CODEX_API_KEY"),
    *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_FOUNDRY", "CLAUDE_CODE_USE_VERTEX"),
    *("GOOGLE_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_GCA"),
)
_MODEL_VARIABLES = (
    *("DELTAWIRE_MODEL", "OPENAI_MODEL", "ANTHROPIC_MODEL", "GEMINI_MODEL"),
    # Claude Code's sub-agents and background requests name a model by its class.
    *(f"ANTHROPIC_DEFAULT_{size}_MODEL" for size in ("OPUS", "SONNET", "HAIKU")),
)
_GEMINI_SYSTEM_SETTINGS = {
    "darwin": "/Library/Application Support/GeminiCli/settings.json",
    "win32": "C:/ProgramData/gemini-cli/settings.json",
}.get(sys.platform, "/etc/gemini-cli/settings.json")
# The file may hold comments, so it is searched and not parsed.
_GOOGLE_ACCOUNT = re.compile(
    r'^(?!\s*//).*"selected(?:Auth)?Type"\s*:\s*"(?!gemini-api-key"|gateway")', re.MULTILINE
)
_CLAUDE_OUTPUT_TOKENS = 32_000  # what Claude Code asks of a model that it does not know
_SHORTEST_REAL_KEY = 8
_LONGEST_PLACEHOLDER = 19


class Offer(NamedTuple):
    """The gateway, as a program is to know it."""

    origin: str
    key: str
    model: str | None
    window: int | None
    is_anthropic: bool  # whether the upstream is Anthropic's own API


def find_agent(command: Sequence[str]) -> tuple[str | None, int]:
    """Return the name of a command's agent or None, and where that agent's arguments begin."""
    if (program := PurePath(command[0]).stem) not in _LAUNCHERS:
        return program if program in _OWN_MODELS else None, 1
    for place, word in enumerate(command[1:], 2):
        if not word.startswith("-"):
            found = _AGENT(word)
            return found[1] if found else None, place
    return None, 1


def lacks_model(command: Sequence[str], listed: Sequence[str]) -> bool:
    """Whether a command is an agent that would ask for its vendor's model, which is not listed."""
    agent, _ = find_agent(command)
    if agent is None or not listed:
        return False
    return not any(name.startswith((_OWN_MODELS[agent], "*")) for name in listed)


def bypassing_settings(command: Sequence[str], inherited: Mapping[str, str]) -> Path | None:
    """Return a file of settings that would send Gemini CLI's prompts to Google, if there is one.

    A variable sets aside an account in the user's own settings, but none can in these two.
    """
    if find_agent(command)[0] != "gemini":
        return None
    files = [Path(inherited.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or _GEMINI_SYSTEM_SETTINGS)]
    if Path.cwd() != Path(inherited.get("GEMINI_CLI_HOME") or Path.home()).resolve():
        files.append(Path.cwd() / ".gemini" / "settings.json")
    for file in files:
        with suppress(OSError):
            if _GOOGLE_ACCOUNT.search(file.read_text("utf-8", "replace")):
                return file
    return None


def named_model(command: Sequence[str]) -> str | None:
    """Return the model that an agent's own arguments name, if they do."""
    names, _ = _take_option(command[find_agent(command)[1] :], "-m", "--model")
    return names[-1] if names else None


def _take_option(words: Sequence[str], short: str, long: str) -> tuple[list[str], list[str]]:
    """Return the values of an option, in any of its spellings, and the words that are left."""
    values, others, rest = [], [], iter(words)
    for word in rest:
        if word == "--":
            others += [word, *rest]
        elif word in (short, long) and (value := next(rest, None)) is not None:
            values.append(value)
        elif joined := re.fullmatch(f"(?:{short}=?|{long}=)(.+)", word, re.DOTALL):
            values.append(joined[1])
        else:
            others.append(word)
    return values, others


def arguments(command: Sequence[str], offer: Offer) -> list[str]:
    """Return the command to run. Codex's settings come first, so that the user's own win."""
    agent, start = find_agent(command)
    if agent != "codex":
        return list(command)
    settings = {
        "model_provider": "deltawire",
        "model_providers.deltawire.name": "deltawire",
        "model_providers.deltawire.base_url": f"{offer.origin}/v1",
        "model_providers.deltawire.wire_api": "responses",
        # Every user of the machine can read a command line, so it only names the key's variable.
        "model_providers.deltawire.env_key": "OPENAI_API_KEY",
        "model": offer.model,
        "model_context_window": offer.window,
    }
    # A string or an integer in JSON is one in TOML too.
    pairs = [f"{name}={dumps(value).decode()}" for name, value in settings.items() if value]
    # One `-c` after a subcommand can make Codex forget all before it, and so send its prompts to
    # its usual provider. The user's settings therefore move up to stand with ours.
    own, others = _take_option(command[start:], "-c", "--config")
    return [*command[:start], *(word for pair in pairs + own for word in ("-c", pair)), *others]


def environment(
    command: Sequence[str], offer: Offer, inherited: Mapping[str, str], secrets: Collection[str]
) -> dict[str, str]:
    """Return the program's variables: the user's without any that holds a secret, and ours."""
    variables = {
        name: value
        for name, value in inherited.items()
        if name not in (*_RIVALS, UPSTREAM_KEY, CLIENT_KEYS, *URL_VARIABLES.values())
        and not any(_holds(name, value, secret) for secret in secrets)
    }
    # Claude Code asks whether to trust each new API key, and keeps the answer in the user's files.
    is_claude = find_agent(command)[0] == "claude"
    variables["ANTHROPIC_AUTH_TOKEN" if is_claude else "ANTHROPIC_API_KEY"] = offer.key
    variables["ANTHROPIC_BASE_URL"] = offer.origin
    # Without this, a base URL in Claude Code's settings wins, and prompts go there unnoticed.
    variables["CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST"] = "1"
    variables["OPENAI_API_KEY"] = offer.key
    variables["OPENAI_BASE_URL"] = variables["OPENAI_API_BASE"] = f"{offer.origin}/v1"
    variables["GEMINI_API_KEY"], variables["GOOGLE_GEMINI_BASE_URL"] = offer.key, offer.origin
    # Gemini CLI would otherwise use the Google account of its settings, which has its own server.
    variables["GEMINI_CLI_AUTH_OVERRIDE"] = "gemini-api-key"
    # A proxy could not reach this machine's loopback, and would be shown the key and the prompts.
    direct = variables.get("no_proxy") or variables.get("NO_PROXY")
    if direct != "*":
        direct = f"{direct},127.0.0.1" if direct else "127.0.0.1"
    variables["no_proxy"] = variables["NO_PROXY"] = direct
    return _defaults(offer) | variables | _model_variables(offer)


def _model_variables(offer: Offer) -> dict[str, str]:
    """Return the variables for the model and its window. Claude Code heeds a window only so."""
    variables = dict.fromkeys(_MODEL_VARIABLES, offer.model) if offer.model else {}
    if offer.window:
        names = ("DELTAWIRE_WINDOW", "CLAUDE_CODE_MAX_CONTEXT_TOKENS")
        variables |= dict.fromkeys(names, str(offer.window))
    return variables


def _defaults(offer: Offer) -> dict[str, str]:
    """Return the variables for Claude Code that give way to the user's own."""
    variables = {}
    if not offer.is_anthropic:
        # Its auto mode would deny each command that it expects Anthropic's server to check.
        variables["CLAUDE_CODE_AUTO_MODE_SERVER"] = "0"
    if offer.window and offer.window // 4 < _CLAUDE_OUTPUT_TOKENS:
        # It keeps room for its output limit, which would leave a small window none for the prompt.
        variables["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(offer.window // 4 or 1)
    return variables


def _holds(name: str, value: str, secret: str) -> bool:
    """Whether a variable holds a secret. A placeholder such as `ollama` is also a plain word."""
    # The placeholder `lm-studio` also names a directory, which that server adds to `PATH`.
    is_path = name.endswith("PATH") or os.path.isabs(value)
    if len(secret) >= _SHORTEST_REAL_KEY and not (is_path and len(secret) <= _LONGEST_PLACEHOLDER):
        return secret in value
    return value.strip() == secret and ("KEY" in name or "TOKEN" in name)
