"""DDP on one machine: a process for each device. Run as a module, this is one of them.

Lightning's launchers run the caller's script again, and listen on every interface. These ranks
are handed the config, meet through a file and talk over loopback.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import torch

from engine.core.errors import DivergedError, InputError, RunError
from engine.core.signals import signal_handlers
from engine.problems.own_code import pickled_with_code
from lightning_models.devices.choice import choose_accelerator
from lightning_models.runs.directory import RunDirectory
from lightning_models.training.config import TrainConfig
from lightning_models.training.fit import build_data, fit, threads_per_process

_CONFIG_FILE = "config.pickle"  # In a private temporary folder, and never in the run directory.
_INTERRUPTED = 130
_SECONDS_FOR_THE_OTHERS = 20


def launch(config: TrainConfig, directory: RunDirectory, steps: range, progress: bool) -> None:
    """Run the ranks to their end, and pass signals on to them."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback, **os.environ}
    # The ranks cannot see a limit that the caller has set in this process.
    config = config.on_device(threads=threads_per_process(config) * config.run.device.count)
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        _hand_over(config, Path(scratch, _CONFIG_FILE))
        arguments = directory.folder, scratch, steps.start, steps.stop, int(progress)
        ranks: list[subprocess.Popen[bytes]] = []
        for rank in range(config.run.device.count):
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *map(str, arguments)],
                env={
                    **environment,
                    "LOCAL_RANK": str(rank),
                    "PYTHONPATH": os.pathsep.join(sys.path),
                },
                stdin=subprocess.PIPE,
                start_new_session=True,  # So that Ctrl-C reaches a rank once, through us.
            )
            ranks.append(stack.enter_context(process))
            stack.callback(process.kill)

        def pass_on(number: int, frame: object) -> None:
            for each in ranks:
                each.send_signal(number)

        stack.enter_context(signal_handlers(pass_on))
        deadline = float("inf")
        while None in (statuses := [each.poll() for each in ranks]) and time.monotonic() < deadline:
            if any(statuses):
                deadline = min(deadline, time.monotonic() + _SECONDS_FOR_THE_OTHERS)
            time.sleep(0.05)
        for path in Path(scratch).glob("error-*"):
            raise (DivergedError if path.suffix == ".diverged" else RunError)(path.read_text())
    if any(status in (_INTERRUPTED, -2, -15) for status in statuses):
        raise KeyboardInterrupt
    if any(status != 0 for status in statuses):
        raise RunError(f"a training process failed (statuses {statuses}); the same command resumes")


def _hand_over(config: TrainConfig, path: Path) -> None:
    try:
        path.write_bytes(pickled_with_code(config))
    except InputError as error:
        raise InputError(
            f"problem: several devices need one that can be pickled ({error.__cause__})"
        ) from None


def _leave_with_the_launcher() -> None:
    os.read(sys.stdin.fileno(), 1)  # Returns when the launcher's end closes, even by SIGKILL.
    os._exit(1)


def _run_rank(folder: str, scratch: str, start: str, stop: str, progress: str) -> int:
    threading.Thread(target=_leave_with_the_launcher, daemon=True).start()
    directory = RunDirectory(folder)
    rank = int(os.environ["LOCAL_RANK"])
    config = pickle.loads(Path(scratch, _CONFIG_FILE).read_bytes())
    device = config.run.device
    backend = "nccl" if choose_accelerator(device.accelerator, device.count) == "cuda" else "gloo"
    try:
        store = torch.distributed.FileStore(os.path.join(scratch, "meeting"), device.count)
        torch.distributed.init_process_group(
            backend, store=store, world_size=device.count, rank=rank
        )
        fit(
            config,
            build_data(config),
            directory,
            range(int(start), int(stop)),
            progress == "1" and not rank,
        )
    except (InputError, RunError) as error:
        ending = ".diverged" if isinstance(error, DivergedError) else ""
        Path(scratch, f"error-{rank}{ending}").write_text(str(error))
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    torch.distributed.destroy_process_group()
    return 0


if __name__ == "__main__":
    os._exit(_run_rank(*sys.argv[1:]))
