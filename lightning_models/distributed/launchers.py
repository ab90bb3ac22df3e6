"""Ranks that torchrun or srun has started, on one machine or on many."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from torch import distributed

from engine.core.errors import InputError, RunError
from engine.core.resources import usable_cores

_PATIENCE = timedelta(minutes=10)
_FIRST_SPECIAL_STEP = 2**32 - 16  # SLURM numbers a batch script and salloc's shell from here.
# Lightning takes its rank, its defaults and even a checkpoint to resume from these.
_LAUNCHER_PREFIXES = ("SLURM_", "JSM_", "LSB_", "TORCHELASTIC_", "PL_")
_LAUNCHER_NAMES = ("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "WORLD_SIZE")
_separate_runs: set[str] = set()  # Launches whose tasks turned out to have a folder each.


class Launcher(NamedTuple):
    environment: ClusterEnvironment
    ranks_per_node: int
    nodes: int

    @property
    def is_first(self) -> bool:
        return bool(self.environment.global_rank() == 0)

    @property
    def cores(self) -> int:
        """A rank's share of its machine. srun may have bound it to that share already."""
        if not isinstance(self.environment, SLURMEnvironment):
            return usable_cores() // self.ranks_per_node
        equal_share = (os.cpu_count() or 1) // self.ranks_per_node
        return min(usable_cores(), int(os.environ.get("SLURM_CPUS_PER_TASK") or equal_share))

    def together(self, step: Callable[[], Any]) -> list[Any]:
        """Every rank's result of a step. If it fails on any rank, it fails on all."""
        try:
            own = step()
        except (InputError, RunError) as error:
            own = error
        results: list[Any] = [None] * self.environment.world_size()
        with lost_ranks_as_errors():
            distributed.all_gather_object(results, own)
        for failure in (each for each in results if isinstance(each, Exception)):
            raise failure
        return results


@contextmanager
def lost_ranks_as_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # Gloo reports a dead peer as a bare RuntimeError, which names one of its own files.
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error).lower():
            raise
        raise RunError(
            f"another rank stopped, or never came ({str(error).splitlines()[0]}). The same command "
            "resumes. If the nodes cannot reach each other, set GLOO_SOCKET_IFNAME (and for GPUs "
            "NCCL_SOCKET_IFNAME) to the network interface that joins them, such as eth0. If the "
            "launcher's tasks are separate jobs, set device.ignore_launcher"
        ) from None


@contextmanager
def joined(folder: str, accelerator: str) -> Iterator[Launcher | None]:
    """Meet the launcher's other ranks. None if there are none, or if each trains its own folder."""
    is_torchrun = TorchElasticEnvironment.detect() and int(os.environ["WORLD_SIZE"]) > 1
    variables = {} if TorchElasticEnvironment.detect() else _srun_variables()
    launch = os.environ.get("TORCHELASTIC_RUN_ID") or os.environ.get("SLURM_JOB_ID", "")
    if not (is_torchrun or variables) or launch in _separate_runs:
        yield None
        return
    # After a user's `seed_everything`, Lightning's DDP would reseed all of their generators.
    with _environment({**variables, "PL_GLOBAL_SEED": None}):
        launcher = _torchrun() if is_torchrun else _srun()
        _meet(launcher.environment, accelerator)
        folders = launcher.together(lambda: folder)
        if len(set(folders)) == 1:
            yield launcher
            return
    if len(set(folders)) < len(folders):
        raise InputError("folder: expected the same one on every rank, or another on each")
    _separate_runs.add(launch)
    distributed.destroy_process_group()
    yield None


def _srun_variables() -> dict[str, str]:
    """The job's variables as they are for this step of srun, if that has several tasks.

    A batch script and an interactive shell see the job's task count too, yet run alone.
    """
    slurm = {n.removeprefix("SLURM_"): v for n, v in os.environ.items() if n.startswith("SLURM_")}
    step = int(slurm.get("STEP_ID") or slurm.get("STEPID") or -1)
    if not 0 <= step < _FIRST_SPECIAL_STEP or "PTY_PORT" in slurm:
        return {}
    tasks = int(slurm.get("STEP_NUM_TASKS") or slurm.get("NTASKS") or 1)
    nodes = int(slurm.get("STEP_NUM_NODES") or slurm.get("NNODES") or 1)
    if tasks == 1:
        return {}
    if tasks % nodes or "," in slurm.get("STEP_TASKS_PER_NODE", ""):
        raise InputError("srun: expected as many tasks on every node; use --ntasks-per-node")
    port = 15000 + (int(slurm.get("JOB_ID", 0)) * 16 + step) % 15000  # Steps may run side by side.
    return {
        "SLURM_NTASKS": str(tasks),
        "SLURM_NNODES": str(nodes),
        "SLURM_NTASKS_PER_NODE": str(tasks // nodes),
        "SLURM_NODELIST": slurm.get("STEP_NODELIST") or slurm.get("NODELIST", "127.0.0.1"),
        "MASTER_PORT": os.environ.get("MASTER_PORT", str(port)),
    }


def _srun() -> Launcher:
    sizes = (int(os.environ[f"SLURM_{name}"]) for name in ("NTASKS_PER_NODE", "NNODES"))
    # Lightning would requeue from a checkpoint of its own; the same command resumes from ours.
    return Launcher(SLURMEnvironment(auto_requeue=False), *sizes)


def _torchrun() -> Launcher:
    ranks, local = int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"])
    if ranks != local * int(os.environ.get("GROUP_WORLD_SIZE", ranks // local)):
        raise InputError("torchrun: expected the same --nproc-per-node on every node")
    return Launcher(TorchElasticEnvironment(), local, ranks // local)


def _meet(environment: ClusterEnvironment, accelerator: str) -> None:
    """The group stays for a script's later runs, since its store would not serve a second one."""
    if distributed.is_initialized():
        return
    address = {"MASTER_ADDR": environment.main_address, "MASTER_PORT": str(environment.main_port)}
    with _environment(address), lost_ranks_as_errors():
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if accelerator == "cuda" else "gloo",
            rank=environment.global_rank(),
            world_size=environment.world_size(),
            timeout=_PATIENCE,
        )
    atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())


@contextmanager
def without_launcher_variables() -> Iterator[None]:
    """Hide what SLURM, torchrun and the like have set, from a run that is not their rank."""
    names = (n for n in os.environ if n.startswith(_LAUNCHER_PREFIXES) or n in _LAUNCHER_NAMES)
    with _environment(dict.fromkeys(names)):
        yield


@contextmanager
def _environment(changes: dict[str, Any]) -> Iterator[None]:
    """Set variables inside the block. None removes one."""

    def apply(values: dict[str, Any]) -> None:
        for name, value in values.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})

    before = {name: os.environ.get(name) for name in changes}
    apply(changes)
    try:
        yield
    finally:
        apply(before)
