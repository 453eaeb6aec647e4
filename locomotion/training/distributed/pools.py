"""Where workers run: in local processes, or on a Ray cluster."""

import contextlib
import logging
import socket
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

from locomotion.errors import InputError
from locomotion.processes import make_process_pool

_CONNECT_TIMEOUT_S = 3.0


class WorkerActor:
    """Owns the worker in its process between calls."""

    def __init__(self, make_worker: Callable[[], Any]) -> None:
        self._make_worker, self._worker = make_worker, None

    def call(self, method: str, *arguments: Any) -> Any:
        """An `InputError` is returned as a value, to distinguish it from a crash, which a restart could fix."""
        try:
            self._worker = self._worker or self._make_worker()
            return getattr(self._worker, method)(*arguments)
        except InputError as error:
            return error


class Remote(Protocol):
    def call(self, method: str, *arguments: Any) -> Future[Any]: ...

    def kill(self) -> None: ...


class LocalPool:
    def start_worker(self, make_worker: Callable[[], Any]) -> Remote:
        return _LocalRemote(make_worker)

    def close(self) -> None:
        """Workers are killed individually, and the pool has no other resources."""


_worker_actor: WorkerActor | None = None


def _initialize_worker(make_worker: Callable[[], Any]) -> None:
    global _worker_actor
    _worker_actor = WorkerActor(make_worker)


def _call_worker(method: str, *arguments: Any) -> Any:
    assert _worker_actor is not None
    return _worker_actor.call(method, *arguments)


class _LocalRemote:
    """A pool of one process, since the death of any process breaks its entire pool."""

    def __init__(self, make_worker: Callable[[], Any]) -> None:
        self._pool = make_process_pool(1)
        self._pool.submit(_initialize_worker, make_worker)

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        try:
            return self._pool.submit(_call_worker, method, *arguments)
        except RuntimeError as error:  # it died between calls
            failed_future: Future[Any] = Future()
            failed_future.set_exception(error)
            return failed_future

    def kill(self) -> None:
        self._pool.shutdown(kill_workers=True)


class RayPool:
    def __init__(self, address: str, *, uses_gpus: bool) -> None:
        try:
            import ray
        except ImportError:
            raise InputError("workers.address needs Ray: install the extra, with pip install '.[ray]'") from None
        _validate_address(address)
        self._options = {"num_cpus": 1, "num_gpus": int(uses_gpus), "scheduling_strategy": "SPREAD"}
        self._ray, self._owns_connection = ray, not ray.is_initialized()
        if self._owns_connection:
            try:
                ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise InputError(
                    f"cannot join the Ray cluster at {address}: {error}. Run on one of its nodes"
                ) from None

    def start_worker(self, make_worker: Callable[[], Any]) -> Remote:
        actor = self._ray.remote(WorkerActor).options(**self._options).remote(make_worker)
        return _RayRemote(self._ray, actor)

    def close(self) -> None:
        if self._owns_connection:
            self._ray.shutdown()


class _RayRemote:
    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray, self._actor = ray, actor

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        return self._actor.call.remote(method, *arguments).future()

    def kill(self) -> None:
        with contextlib.suppress(self._ray.exceptions.RayError):
            self._ray.kill(self._actor)


def _validate_address(address: str) -> None:
    """Ray itself retries an unreachable address for minutes."""
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65_535:
        raise InputError(f"workers.address must look like host:port, not {address!r}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_S).close()
    except OSError as error:
        raise InputError(
            f"no Ray cluster answers at {address}: {error.strerror or error}. Start one with `ray start --head`, "
            "or leave out workers.address to use local workers"
        ) from None
