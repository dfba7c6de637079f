"""What a config names outside itself: certificates, a proxy, a store and a folder."""

import asyncio
import os
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from deltawire._base.errors import ConfigError, StoreError
from deltawire._base.settings import config_path
from deltawire._exchange.gateway_settings import IN_MEMORY
from deltawire.gateway._capture import CaptureFolder
from deltawire.gateway._client.dial import Dialer
from deltawire.gateway._config import Config
from deltawire.gateway._conversations import STORE_SECONDS, Conversations
from deltawire.stores import Store, open_store
from deltawire.stores._memory import MemoryStore

# Whether the store answers, for `/ready`.
#
# Anyone may ask for that path. So requests that overlap share one read, and a store that is stuck
# holds one thread however often it is asked.


class StoreCheck:
    """Reads from one store on behalf of `/ready`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._thread = ThreadPoolExecutor(1, "deltawire-ready")
        self._reading: Future[bool] | None = None

    async def passes(self) -> bool:
        """Whether the store answers within the time that a request would give it."""
        if self._reading is None or self._reading.done():
            self._reading = self._thread.submit(self._read)
        try:
            async with asyncio.timeout(STORE_SECONDS):
                return await asyncio.shield(asyncio.wrap_future(self._reading))
        except TimeoutError:
            return False

    def _read(self) -> bool:
        try:
            self._store.get("ready", "")
        except StoreError:
            return False
        return True


class Resources:
    """The dialer, capture folder and store of one config. Opening them may block.

    On a reload, a store whose settings are unchanged is taken over from `earlier`.
    """

    def __init__(self, config: Config, earlier: "Resources | None" = None) -> None:
        self.dialer = make_dialer(config)
        self.captures = None
        if config.capture is not None:
            _check_folder("capture", _nearest(config.capture))
            self.captures = CaptureFolder(config)
        self._store = (
            config.store,
            config.store_ttl,
            config.store == IN_MEMORY and config.memory_bytes,
        )
        self.conversations: Conversations | None = None
        if earlier and earlier._store == self._store:
            self.conversations = earlier.conversations
        elif config.store == IN_MEMORY:
            self.conversations = Conversations(MemoryStore(config.memory_bytes), config.store_ttl)
        elif config.store is not None:
            try:
                with config_path("store"):
                    self.conversations = Conversations(open_store(config.store), config.store_ttl)
            except StoreError as error:
                raise StoreError(f"store: {error}") from error
        self.store_check = StoreCheck(self.conversations.store) if self.conversations else None

    def close(self, keeping: Conversations | None = None) -> None:
        """Wait for late writes, and close the store unless it is `keeping`. Use reopens it."""
        if self.captures:
            self.captures.close()
        if self.conversations and self.conversations is not keeping:
            self.conversations.close()


def check_resources(config: Config) -> None:
    """Raise what `Resources` would, as far as that shows with nothing created or contacted."""
    make_dialer(config)
    if config.capture is not None:
        _check_folder("capture", _nearest(config.capture))
    if config.store is None or config.store == IN_MEMORY:
        return
    if "://" in config.store or not config.store:
        with config_path("store"):
            open_store(config.store).close()  # Redis is first contacted by a command.
        return
    path = Path(config.store).expanduser().absolute()
    _check_folder("store", path.parent)
    if path.exists() and not (path.is_file() and os.access(path, os.R_OK | os.W_OK)):
        raise ConfigError("store", f"{path} is not a file that can be written")


def _nearest(path: str) -> Path:
    """The path itself, or the first above it that exists."""
    whole = Path(path).absolute()
    return next(each for each in (whole, *whole.parents) if os.path.lexists(each))


def _check_folder(key: str, path: Path) -> None:
    if not (path.is_dir() and os.access(path, os.W_OK | os.X_OK)):
        raise ConfigError(key, f"{path} is not a folder that can be written")


def make_dialer(config: Config) -> Dialer:
    """Return the dialer for a config. Raise `ConfigError` for a bad proxy or certificate file."""
    with config_path("proxy"):
        dialer = Dialer(config.connect_timeout, config.ca_file, config.proxy)
    urls = [upstream.endpoint for route in config.routes for upstream in route.upstreams]
    if config.ca_file or any(url.startswith("https:") for url in urls):
        try:
            _ = dialer.tls  # so that a mistake shows at start-up, and no request waits for this
        except OSError as error:
            problem = f"cannot read certificates from {config.ca_file}: {error.strerror}"
            raise ConfigError("ca_file", problem) from None
    return dialer
