"""The folder of failed exchanges, which is written in a thread and kept to a size."""

import logging
import os
import re
import secrets
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from deltawire._exchange.exchange import Exchange
from deltawire._http.callbacks import Connect
from deltawire._model.errors import ConfigError
from deltawire.gateway._config import Config
from deltawire.gateway._tape import Tape

MAX_CAPTURES = 1000
# One exchange may take this fraction of the folder, so those that wait take no more than all of it.
MAX_WAITING = SHARES = 16
CLOSE_SECONDS = 5.0

logger = logging.getLogger("deltawire")
_is_ours = re.compile(r"\d{8}T\d{9}-[0-9a-f]{8}\.(\d+\.)?[a-z]+\.(json|http)").fullmatch


class Captures:
    """Several workers may share the folder. Files that are not captures are left alone."""

    def __init__(self, config: Config) -> None:
        assert config.capture is not None
        self._config, self._folder = config, Path(config.capture).absolute()
        self._thread = ThreadPoolExecutor(1, "deltawire-capture")
        self._waiting: set[Future[None]] = set()
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            # The mode of a folder that holds other things, such as /tmp, is not ours to change.
            if all(map(_is_ours, os.listdir(self._folder))):
                with suppress(PermissionError):  # It is another user's, as a volume may be.
                    self._folder.chmod(0o700)
        except OSError as error:
            raise ConfigError("capture", f"cannot use {self._folder}: {error.strerror}") from None

    def watch(self, exchange: Exchange, headers: dict[str, str], connect: Connect) -> Connect:
        """A `connect` that keeps what passes, for a request that has been let in."""
        record = exchange.record
        if not exchange.owner or record.capture:
            return connect
        tape = Tape(record, headers, int(self._config.capture_max_bytes) // SHARES)
        record.capture = partial(self._save, tape)
        return partial(tape.connect, connect)

    def close(self) -> None:
        """Blocks until what is waiting has been written."""
        wait(self._waiting.copy(), CLOSE_SECONDS)

    def _save(self, tape: Tape, line: dict[str, Any]) -> None:
        """Name the capture in its log line, where false says that the disk is too far behind."""
        if not tape.keep_request():
            return
        if len(self._waiting) >= MAX_WAITING:
            line["capture"] = False
            return
        moment = re.sub(r"[-:.]", "", line["time"].partition("+")[0])
        line["capture"] = f"{moment}-{secrets.token_hex(4)}"
        writing = self._thread.submit(self._write, tape, line.copy())
        self._waiting.add(writing)
        writing.add_done_callback(self._waiting.discard)

    def _write(self, tape: Tape, line: dict[str, Any]) -> None:
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)  # It may have been cleared away.
            for ending, content in tape.files(line, self._config):
                path = self._folder / f"{line['capture']}.{ending}"
                with open(path, "xb", opener=partial(os.open, mode=0o600)) as file:
                    file.write(content)
        except Exception:
            logger.exception("cannot save the capture %s", line["capture"])
        with suppress(OSError):
            self._remove_oldest()

    def _remove_oldest(self) -> None:
        captures = defaultdict(list)
        for name in filter(_is_ours, os.listdir(self._folder)):
            captures[name.partition(".")[0]].append(os.path.join(self._folder, name))
        size = 0
        for count, capture in enumerate(sorted(captures, reverse=True), 1):
            with suppress(FileNotFoundError):  # Another worker is removing it.
                size += sum(map(os.path.getsize, captures[capture]))
            if count > MAX_CAPTURES or size > self._config.capture_max_bytes:
                for path in captures[capture]:
                    Path(path).unlink(missing_ok=True)
