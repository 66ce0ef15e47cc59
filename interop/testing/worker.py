"""Tries rules in another process, so that a library that crashes or hangs only fails its rule.

A supervisor process imports the installed packages that the library needs, and forks the worker that runs it. After a
crash it forks another, which costs milliseconds where importing a framework again would cost seconds. The caller is
never forked itself, as a process that has used JAX or TensorFlow cannot be.
"""

import contextlib
import gc
import importlib
import io
import multiprocessing
import operator
import os
import pickle
import pickletools
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from multiprocessing.connection import Connection
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle

from interop.testing.recipe import Recipe
from interop.testing.rules import Outcome, Rule, Subject, describe_error

_FIRST_CALL_SECONDS = 60  # for imports, and for starting a framework's runtime
_POLL_SECONDS = 0.1
_IMPORTING = "importing"  # the worker's request for more time
# With these, freed memory is overwritten at once, and Python's allocator aborts if it is called without the GIL.
_STRICT_ALLOCATORS = {"PYTHONMALLOC": "debug", "MALLOC_PERTURB_": "165"}


class _Fork(NamedTuple):
    subject: bytes
    packages: list[str]


class _Exited(NamedTuple):
    code: int


def _installed(names: Iterable[str]) -> list[str]:
    """Those that are imported third-party packages. The user's own modules may start threads, so cannot be forked."""
    files = {name: getattr(sys.modules.get(name), "__file__", None) or "" for name in names if "." not in name}
    return [name for name, file in files.items() if "site-packages" in file or "dist-packages" in file]


def _environment() -> dict[str, str]:
    inherited = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    if "jax" in sys.modules:  # the one setting of a framework that changes what the rules find
        inherited["JAX_ENABLE_X64"] = str(sys.modules["jax"].config.jax_enable_x64)
    return os.environ | _STRICT_ALLOCATORS | inherited


class _Pickler(cloudpickle.Pickler):
    """Sends a compiled function by its place in its module. Those of nanobind and pybind11 cannot pickle themselves."""

    def reducer_override(self, item: Any) -> Any:
        if callable(item) and not isinstance(item, type | FunctionType):
            module = sys.modules.get(getattr(item, "__module__", None) or "")
            is_importable = getattr(module, "__name__", "__main__") not in ("__main__", "builtins")
            for attribute in ("__qualname__", "__name__"):  # the first finds a static method, but is wrong in pybind11
                with contextlib.suppress(AttributeError, TypeError):
                    look_up = operator.attrgetter(getattr(item, attribute))
                    if is_importable and look_up(module) is item:
                        return look_up, (module,)
        return super().reducer_override(item)


def _pickled(subject: Subject) -> bytes:
    module = sys.modules.get(getattr(subject, "__module__", None) or "")
    package = getattr(module, "__name__", "sys").partition(".")[0]
    with contextlib.ExitStack() as cleanup:
        # pytest, for one, loads modules that a new process would not find by name.
        if not any(finder.find_spec(package, None) for finder in sys.meta_path):
            cloudpickle.register_pickle_by_value(module)
            cleanup.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            _Pickler(stream := io.BytesIO()).dump(subject)
            return stream.getvalue()
        except Exception as error:
            raise TypeError(
                f"{subject!r} cannot be sent to another process ({describe_error(error)}); "
                "define it in a module that can be imported, or pass isolate=False"
            ) from error


class Worker:
    """The caller's end. Close it to end both processes."""

    def __init__(self, subject: Subject, timeout: float) -> None:
        self._subject = _pickled(subject)
        words = (word for _, word, _ in pickletools.genops(self._subject) if isinstance(word, str))
        self._packages = _installed(word.partition(".")[0] for word in words)
        self._timeout = timeout
        self._patience: float = _FIRST_CALL_SECONDS
        self._worker_id: int | None = None
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._output_start = 0
        self._connection, far_end = multiprocessing.Pipe()
        with far_end:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-c", f"import {__name__}; {__name__}.supervise({far_end.fileno()})"],
                env=_environment(),
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[far_end.fileno()],
                start_new_session=True,
            )

    def attempt(self, rule: Rule, recipe: Recipe) -> Outcome:
        if self._worker_id is None:
            self._start_worker()
        self._output_start = os.fstat(self._output.fileno()).st_size
        self._connection.send((rule, recipe))
        patience, self._patience = self._patience, self._timeout
        reply = self._receive(patience)
        if reply == _IMPORTING:
            patience = max(patience, _FIRST_CALL_SECONDS)
            reply = self._receive(patience)
        if isinstance(reply, Outcome):
            return reply
        assert self._worker_id is not None
        worker_id, self._worker_id = self._worker_id, None
        if isinstance(reply, _Exited):
            return Outcome("failed", f"crashed with {self._describe_exit(reply.code)}", "crash")
        os.kill(worker_id, signal.SIGKILL)
        while not isinstance(self._connection.recv(), _Exited):
            pass
        return Outcome("failed", f"hung for {patience:g} seconds", "hang")

    def close(self) -> None:
        if self._supervisor.returncode is None:
            os.killpg(self._supervisor.pid, signal.SIGKILL)
        self._supervisor.wait()
        self._connection.close()
        self._output.close()

    def _start_worker(self) -> None:
        self._connection.send(_Fork(self._subject, self._packages))
        reply = self._receive(_FIRST_CALL_SECONDS)
        if not isinstance(reply, int):
            ending = "it hung" if reply is None else self._describe_exit(reply.code)
            raise RuntimeError(f"the function under test could not be loaded in another process: {ending}")
        self._worker_id = reply

    def _receive(self, seconds: float) -> Any:
        """The next reply, or None if there is none in time."""
        # Counting polls, rather than reading the clock, does not take a suspended machine for a hung library.
        for _ in range(round(seconds / _POLL_SECONDS) + 1):
            while self._connection.poll(_POLL_SECONDS):
                try:
                    reply = self._connection.recv()
                except (EOFError, ConnectionError):
                    return _Exited(self._supervisor.wait())
                if not isinstance(reply, list):
                    return reply
                self._packages = reply
        return None

    def _describe_exit(self, code: int) -> str:
        ending = signal.Signals(-code).name if code < 0 else f"exit status {code}"
        lines = os.pread(self._output.fileno(), 2**16, self._output_start).decode(errors="replace").splitlines()
        causes = [line for line in lines if "what():" in line or "Fatal" in line] or lines[-1:]
        return f"{ending}: {causes[0].strip()}" if causes else ending


def _work(connection: Connection, pickled_subject: bytes) -> None:
    subject = pickle.loads(pickled_subject)
    reply: int | Outcome = os.getpid()
    module_count = 0
    may_ask_for_time = False

    def ask_for_time(event: str, arguments: Any) -> None:
        nonlocal may_ask_for_time
        if event == "import" and may_ask_for_time:
            may_ask_for_time = False
            connection.send(_IMPORTING)

    sys.addaudithook(ask_for_time)
    while True:
        if module_count != len(sys.modules):
            module_count = len(sys.modules)
            gc.freeze()  # rules collect garbage often, and need not walk what the imports built
            connection.send(_installed(list(sys.modules)))
        connection.send(reply)
        rule, recipe = connection.recv()
        may_ask_for_time = True
        reply = rule.attempt(subject, recipe)
        may_ask_for_time = False


def supervise(file_descriptor: int) -> None:
    """Forks a worker whenever asked, and reports how it ended."""
    connection = Connection(file_descriptor)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.disable()  # imports are quicker so, and this process does nothing else
    while True:
        request = connection.recv()
        if not isinstance(request, _Fork):
            continue  # meant for a worker that has since died
        for package in request.packages:
            with contextlib.suppress(ImportError):
                importlib.import_module(package)
        worker_id = os.fork()
        if worker_id == 0:
            try:
                gc.freeze()
                gc.enable()
                _work(connection, request.subject)
            except BaseException as error:
                print(describe_error(error), file=sys.stderr, flush=True)
            finally:
                os._exit(1)
        connection.send(_Exited(os.waitstatus_to_exitcode(os.waitpid(worker_id, 0)[1])))
