"""Two ways to run tasks: on local processes and on Dask. Each yields records as they finish."""

import multiprocessing
import os
import signal
import threading
from collections import Counter, deque
from collections.abc import Generator, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from bayes_stpca._errors import InputError
from bayes_stpca.studies.tasks import RunRecord, Task, execute

if TYPE_CHECKING:
    from distributed import Client

Outcomes = Generator[tuple[Task, RunRecord], None, None]

_ATTEMPTS = 3
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_KILLED = {"failure": "The worker died on every attempt; it may have run out of memory."}


def run_locally(tasks: Sequence[Task], n_workers: int) -> Outcomes:
    """Run the tasks on spawned processes, replacing any that dies.

    Each worker goes through its own stretch of the tasks, so neighbours reuse its compilations.
    The standard pools would not do: one death fails all their tasks, and they cannot be
    interrupted.
    """
    n = min(n_workers, len(tasks))
    stretches = [deque(tasks[len(tasks) * i // n : len(tasks) * (i + 1) // n]) for i in range(n)]
    workers: dict[int, _Worker] = {}
    running: dict[Connection, tuple[int, Task]] = {}
    deaths: Counter[tuple[int, ...]] = Counter()
    idle = list(range(n))
    try:
        workers.update((slot, _Worker()) for slot in idle)
        while running or any(stretches):
            while idle and any(stretches):
                slot = idle.pop()
                stretch = stretches[slot]
                task = stretch.popleft() if stretch else max(stretches, key=len).pop()
                if slot not in workers:
                    workers[slot] = _Worker()
                workers[slot].send(task)
                running[workers[slot].connection] = (slot, task)

            ready = wait(list(running))
            connection = next(waiting for waiting in running if waiting in ready)
            slot, task = running.pop(connection)
            idle.append(slot)
            try:
                record = connection.recv()
            except (EOFError, OSError):
                workers.pop(slot).stop()
                deaths[task.position] += 1
                if deaths[task.position] < _ATTEMPTS:
                    stretches[slot].appendleft(task)
                    continue
                record = _KILLED
            yield task, record
    finally:
        for worker in workers.values():
            worker.stop()


class _Worker:
    """A process that answers each task with its record."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would deadlock in JAX's threads
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,))
        # Each would take 75% of a GPU. Set here, as importing the user's script may start JAX.
        is_unset = _PREALLOCATE not in os.environ
        os.environ.setdefault(_PREALLOCATE, "false")
        try:
            self._process.start()
        finally:
            if is_unset:
                del os.environ[_PREALLOCATE]
        self._ready = False
        theirs.close()

    def send(self, task: Task) -> None:
        try:
            self._ready = self._ready or self.connection.recv()
        except EOFError:
            raise InputError(
                "A worker could not start: a script must be a file, and must call run_study under "
                '`if __name__ == "__main__":`.'
            ) from None
        with suppress(OSError):  # a death is noticed when the answer is read
            self.connection.send(task)

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent ends its workers
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # The workers already fill the cores, and sums must not depend on how many threads there are.
    # The limit reaches the libraries loaded so far, and the variables reach those loaded later.
    threadpool_limits(1)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    with suppress(EOFError, OSError):
        connection.send(True)
        while True:
            task = connection.recv()
            connection.send(execute(task.experiment, task.cell, task.seed))


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def run_on_dask(tasks: Sequence[Task], client: "Client | str") -> Outcomes:
    """Run the tasks through a Dask client, or a scheduler's address. No shared disk is needed."""
    try:
        import distributed
    except ImportError:
        raise InputError("A cluster needs Dask: pip install 'bayes-stpca[dask]'.") from None

    with ExitStack() as cleanup:
        if isinstance(client, str):
            try:
                client = cleanup.enter_context(distributed.Client(client, set_as_default=False))
            except (OSError, ValueError) as error:
                raise InputError(f"No Dask scheduler answers at {client!r}: {error}") from error
        if not isinstance(client, distributed.Client):
            raise InputError(f"client must be a Dask Client or an address, not {client!r}.")

        # Dask blames a death on every task that the worker held, so each suspect is tried alone.
        suspects = yield from _submit(tasks, client)
        for task in suspects:
            if (yield from _submit([task], client)):
                yield task, _KILLED


def _submit(
    tasks: Sequence[Task], client: "Client"
) -> Generator[tuple[Task, RunRecord], None, list[Task]]:
    """Yield the records that arrive, and return the tasks that were lost with their workers."""
    from distributed import KilledWorker, as_completed

    # Each object is sent once. It goes as a task, since scattered data dies with its worker.
    objects = {value for task in tasks for value in (task.experiment, *task.cell.values())}
    sent = {value: client.submit(bytes, value, pure=False) for value in objects}
    futures = {}
    lost = []
    try:
        for rank, task in enumerate(tasks):
            cell = {name: sent[value] for name, value in task.cell.items()}
            arguments = (sent[task.experiment], cell, task.seed)
            futures[client.submit(execute, *arguments, pure=False, priority=-rank)] = task
        for future in as_completed(futures, loop=client.loop):
            task = futures.pop(future)
            try:
                yield task, future.result()
            except KilledWorker:
                lost.append(task)
    finally:
        client.cancel([*futures, *sent.values()])
    return lost
