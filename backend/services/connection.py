"""Access to a deployment's services.

Only one process at a time can open the embedded stores. Another process calls it over HTTP if it is a server, and
otherwise waits for the data directory's lock.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from trailrank.backend.data_directory import DataDirectory
from trailrank.backend.services.local import LocalServices, build_local_services
from trailrank.backend.services.protocol import Services
from trailrank.backend.services.remote import ServerAddress, open_remote_services
from trailrank.core.atomic_files import write_atomically
from trailrank.core.errors import InputError, UnavailableError
from trailrank.core.settings import Settings

LOCK_TIMEOUT_SECONDS = 600

log = logging.getLogger(__name__)


@contextmanager
def connect_services(settings: Settings) -> Iterator[Services]:
    """Yield the services of the server that holds the stores, or open the stores in this process if there is none."""
    with _lock_stores(settings) as server_address:
        services_context = open_remote_services(server_address) if server_address else build_local_services(settings)
        with services_context as services:
            yield services


@contextmanager
def open_local_services(settings: Settings, *, graph_may_be_down: bool = False) -> Iterator[LocalServices]:
    """Open the stores in this process. Raises `InputError` if a server holds them."""
    with _lock_stores(settings) as server_address:
        if server_address:
            raise InputError(
                f"A server at {server_address.url} already holds {settings.data}; stop it, or use that one."
            )
        with build_local_services(settings, graph_may_be_down=graph_may_be_down) as services:
            yield services


@contextmanager
def write_server_address(settings: Settings, address: ServerAddress) -> Iterator[None]:
    """Publish `address` in the data directory during the block, so that commands call this server."""
    if not settings.has_embedded_stores:
        yield
        return
    address_file = DataDirectory(settings.data).server_address_file
    with write_atomically(address_file) as temp_path:
        temp_path.touch(mode=0o600)
        temp_path.write_text(address.model_dump_json())
    try:
        yield
    finally:
        address_file.unlink(missing_ok=True)


@contextmanager
def _lock_stores(settings: Settings) -> Iterator[ServerAddress | None]:
    """Yield the address of the server that holds the embedded stores, or `None` if this process may open them."""
    data_directory = DataDirectory(settings.data)
    data_directory.create()
    if not settings.has_embedded_stores:
        yield None
        return
    lock = data_directory.create_store_lock()
    server_address = _acquire_lock_or_find_server(lock, data_directory)
    try:
        yield server_address
    finally:
        lock.release()


def _acquire_lock_or_find_server(lock: FileLock, data_directory: DataDirectory) -> ServerAddress | None:
    """Wait until `lock` is acquired, and return `None`, or until its holder publishes an address, and return that."""
    address_file = data_directory.server_address_file
    for waited_seconds in range(LOCK_TIMEOUT_SECONDS):
        with suppress(Timeout):
            lock.acquire(timeout=1 if waited_seconds else 0)
            # An address file that exists while the lock is free was left by a server that was killed.
            address_file.unlink(missing_ok=True)
            return None
        with suppress(FileNotFoundError):
            return ServerAddress.model_validate_json(address_file.read_bytes())
        if waited_seconds == 1:
            log.info("Waiting for another trailrank command to finish with %s.", data_directory.root)
    raise UnavailableError(f"Another trailrank command still holds {data_directory.root}; try again when it ends.")
