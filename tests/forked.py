"""`python -m MODULE` as a fork of a server that has imported everything, which saves seconds.

A fork is a real process, with its own id, signals, streams and status. Tests of start-up itself
use `subprocess`. Run as a module, this file is the server.
"""

import atexit
import gc
import json
import os
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
import warnings
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

_ADDRESS = "TESTS_FORK_SERVER"  # Forks inherit it, so their own children are forks too.
_server = None


def _server_address():
    global _server
    if _ADDRESS in os.environ:
        return os.environ[_ADDRESS]
    if _server is None or _server.poll() is not None:
        folder = tempfile.mkdtemp()
        atexit.register(shutil.rmtree, folder)
        command = [sys.executable, "-m", "tests.forked", f"{folder}/socket"]
        _server = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, cwd=Path(__file__).parents[1])
        atexit.register(_server.communicate)  # It leaves when its input closes.
        assert _server.stdout.readline() == b"ready\n"
    return _server.args[-1]


class Popen:
    """The part of `subprocess.Popen` that we use, for commands of the form `python -m MODULE`."""

    def __init__(self, command, *, cwd=None, env=None, start_new_session=False, **streams):
        self.returncode, self._open = None, ExitStack()
        address, command = _server_address(), list(map(str, command))
        request = {
            "argv": command[command.index("-m") + 1 :],
            "cwd": os.path.abspath(cwd or "."),
            "env": {**(env or os.environ), _ADDRESS: address},
            "new_session": start_new_session,
        }
        self._socket = self._open.enter_context(socket.socket(socket.AF_UNIX))
        self._socket.connect(address)
        names = "stdin", "stdout", "stderr"
        theirs = [
            self._descriptor(name, n, streams.pop(name, None)) for n, name in enumerate(names)
        ]
        assert not streams, streams
        socket.send_fds(self._socket, [b"\n"], theirs)
        self._socket.sendall(json.dumps(request).encode() + b"\n")
        for descriptor in theirs:
            os.close(descriptor)
        self.pid = self._next_number()

    def _descriptor(self, name, number, given):
        if given == PIPE:
            theirs, ours = os.pipe() if name == "stdin" else reversed(os.pipe())
            stream = os.fdopen(ours, "w" if name == "stdin" else "r")
            setattr(self, name, self._open.enter_context(stream))
            return theirs
        if given == DEVNULL:
            return os.open(os.devnull, os.O_RDWR)
        return os.dup(number if given is None else given.fileno())

    def _next_number(self):
        return int(self._socket.recv(16, socket.MSG_WAITALL) or -signal.SIGKILL)

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._socket], [], [], timeout)[0]:
            self.returncode = self._next_number()
        return self.returncode

    def wait(self, timeout=None):
        assert self.poll(timeout) is not None, "gave up waiting"
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._open:
            self.wait()


def _serve(address):
    import distributed.cli.dask_worker  # noqa: F401

    import iclbayes
    from lightning_models.distributed import ranks
    from tests import forked

    for name in iclbayes.__all__:
        getattr(iclbayes, name)
    iclbayes.risk(k=0, prompts=2)  # Numba sets itself up on the first call of a kernel.
    ranks.subprocess = forked
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as connection:
                if not os.fork():
                    _supervise(connection)


def _supervise(connection):
    """Fork the process that is asked for, and send its id and then its status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    descriptors = socket.recv_fds(connection, 1, 3)[1]
    request = json.loads(connection.makefile().readline())
    if not (pid := os.fork()):
        for number, descriptor in enumerate(descriptors):
            os.dup2(descriptor, number)
    for descriptor in descriptors:
        os.close(descriptor)
    if not pid:
        os._exit(_run(**request))
    with suppress(OSError):
        connection.sendall(b"%16d" % pid)
        connection.sendall(b"%16d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def _run(argv, cwd, env, new_session):
    if new_session:
        os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv, sys.path[:0] = argv, env.get("PYTHONPATH", cwd).split(os.pathsep)
    warnings.filterwarnings("ignore", ".*found in sys.modules", RuntimeWarning)
    try:
        runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as leaving:
        return leaving.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


if __name__ == "__main__":
    _serve(sys.argv[1])
    os._exit(0)
