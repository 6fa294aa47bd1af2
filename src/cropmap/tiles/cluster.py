"""Runs a stage on Dask. Each worker gets the stage's function once, and reads its own windows."""

import logging
import pickle
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, TypeVar

from cropmap.errors import CropmapError, listing
from cropmap.version import __version__

Item = TypeVar("Item")
Result = TypeVar("Result")

# Also how often a wait for a result checks that there are still workers.
_CONNECTING_SECONDS = 5
# Long enough for a worker that died to be restarted.
_SECONDS_WITHOUT_WORKERS = 30
# In bytes. GDAL's default is a share of the machine's memory, which every worker on it would take.
_BLOCK_CACHE = 256 * 2**20

# On a worker: the function of each recent stage, unpickled once.
_functions: dict[str, Callable[[Any], Any]] = {}
_loading = threading.Lock()


class ClusterError(CropmapError):
    """The inputs are not at fault, so what was finished is worth keeping."""


class Cluster:
    """A Dask client whose workers run this version of cropmap."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._wait_for_workers()

        # Defined here so that it is sent whole, and also runs where cropmap is missing.
        def installed_version() -> str | None:
            try:
                from cropmap.version import __version__
            except ImportError:
                return None
            return __version__

        versions = client.run(installed_version)
        mismatched = [address for address, version in versions.items() if version != __version__]
        if mismatched:
            raise ClusterError(f"Install cropmap {__version__} on the workers {listing(mismatched, 3)}.")

    @property
    def threads(self) -> int:
        return max(sum(self._client.nthreads().values()), 1)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item], ahead: int) -> Iterator[Result]:
        """The results in order, with at least `ahead` items submitted in advance."""
        import cloudpickle

        key = f"cropmap-{uuid.uuid4().hex}"
        pending: deque[Any] = deque()
        # As a task and not as scattered data, it outlives the workers that held it.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            payload = self._client.submit(bytes, cloudpickle.dumps(function), key=key)
        try:
            most_pending = max(3 * self.threads, ahead)
            for done in range(len(items)):
                while len(pending) < min(most_pending, len(items) - done):
                    number = done + len(pending)
                    # Inside a list, an item that is a tuple is not taken for a task.
                    future = self._client.submit(
                        _call, f"of-{key}", payload, [items[number]], key=f"{key}-{number}", priority=-number
                    )
                    pending.append(future)
                yield self._result(pending.popleft())
        finally:
            for future in (*pending, payload):
                future.release()

    def _result(self, future: Any) -> Any:
        from distributed import KilledWorker

        try:
            while True:
                try:
                    return pickle.loads(future.result(timeout=_CONNECTING_SECONDS))
                except TimeoutError:
                    self._wait_for_workers()
        except KilledWorker as error:
            raise ClusterError(
                "Several workers died on the same tile. Give each more memory, or fewer threads."
            ) from error
        except FileNotFoundError as error:
            raise ClusterError(f"A worker cannot reach {error.filename}. Put the output on a shared disk.") from error
        except (CancelledError, OSError) as error:
            raise ClusterError(f"The cluster was lost ({error}). The same command goes on from here.") from error

    def _wait_for_workers(self) -> None:
        deadline = time.monotonic() + _SECONDS_WITHOUT_WORKERS
        while not self._client.nthreads():
            if time.monotonic() > deadline:
                raise ClusterError("The scheduler has no workers. Start some with `dask worker`.")
            time.sleep(0.2)


@contextmanager
def connected(scheduler: Any) -> Iterator[Cluster | None]:
    """The cluster at an address, or that of a Dask client, which is left open. None gives None."""
    if not isinstance(scheduler, str):
        yield None if scheduler is None else Cluster(scheduler)
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise CropmapError(
            '`scheduler=` needs the cluster extra. In the cropmap folder, run: pip install ".[cluster]"'
        ) from error
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = Client(scheduler, timeout=_CONNECTING_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"No Dask scheduler answers at {scheduler} ({error}). Is `dask scheduler` running there?"
        ) from error
    with client:
        yield Cluster(client)


def _call(key: str, payload: bytes, wrapped_item: list[Any]) -> bytes:
    """Runs on a worker."""
    with _loading:
        if key not in _functions:
            from rasterio.env import set_gdal_config
            from threadpoolctl import threadpool_limits

            # A worker serves stage after stage, and only the latest few are still of use.
            for old_key in list(_functions)[:-2]:
                del _functions[old_key]
            _functions[key] = pickle.loads(payload)
            threadpool_limits(1)
            set_gdal_config("GDAL_CACHEMAX", _BLOCK_CACHE)
        function = _functions[key]
    return pickle.dumps(function(wrapped_item[0]), pickle.HIGHEST_PROTOCOL)
