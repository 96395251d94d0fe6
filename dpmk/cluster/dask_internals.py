"""Every use of a name that Dask does not promise to keep. A test names any that has moved."""

import asyncio
import logging
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from distributed import Client
from distributed.comm import inproc
from distributed.system import MEMORY_LIMIT as MEMORY_LIMIT
from distributed.utils import silence_logging_cmgr


def threads_of_workers(client: Client) -> dict[str, int]:
    return client.sync(client.scheduler.ncores)  # type: ignore[union-attr]


def facts_of_workers(client: Client) -> list[dict[str, Any]]:
    """Of all of them. `Client.scheduler_info` gives five."""
    return list(client.sync(client.scheduler.identity)["workers"].values())  # type: ignore[union-attr]


def start_gathering(client: Client, futures: list[Any]) -> Future:
    """`Client.gather`, in a form that can be cancelled."""

    async def gather() -> list[Any]:
        return await client.gather(futures, asynchronous=True)

    return asyncio.run_coroutine_threadsafe(gather(), client.loop.asyncio_loop)  # type: ignore[union-attr]


def keep_in_process_addresses_local() -> None:
    """Left alone, Dask names them by probing for a route to the internet."""
    inproc.global_manager._ip = inproc.global_manager._ip or "127.0.0.1"


def new_client(address: str | None, scheduler_file: str | None) -> Client:
    """In two steps, so that a failed client can be closed. Left open, it may deadlock the next."""
    client = Client.__new__(Client)
    try:
        Client.__init__(client, address, scheduler_file=scheduler_file, set_as_default=False)
    except Exception:
        close_quietly(client)
        raise
    return client


def close_quietly(client: Client) -> None:
    """Closing a client that has no scheduler would add Dask's tracebacks to our own message."""
    with silence_logging_cmgr(logging.CRITICAL), suppress(Exception):
        client.close()
