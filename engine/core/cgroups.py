"""The limits that Linux's control groups, of version 1 or 2, set on containers and batch jobs."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


def memory_limit() -> float:
    """The most bytes that this process may use, or infinity."""
    limits = [math.inf]
    for folder in _groups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            limits += _numbers(folder / name)
    return min(limits)


def cpu_quota() -> float:
    """How many cores' worth of time this process may use, or infinity."""
    quotas = [math.inf]
    for folder in _groups("cpu"):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        match [number for name in names for number in _numbers(folder / name)]:
            case [allowed, period]:
                quotas.append(allowed / period)
    return min(quotas)


def _numbers(path: Path) -> list[int]:
    """The numbers in a file. Without a limit, it is missing or holds `max` or -1."""
    return [int(word) for word in _text(path).split() if word.isdecimal()]


def _text(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of its visible ancestors, whose limits all apply."""
    groups = {}  # By the type of their file system.
    for line in _text(_PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _text(_PROCESS / "mountinfo").split("\n")[:-1]:
        _, _, _, root, mount_point, *_, file_system, _, options = line.split(" ")
        group = groups.get(file_system)
        if group and (file_system == "cgroup2" or controller in options.split(",")):
            # A container's mount may show only a part of the tree.
            inner = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
            yield from (Path(mount_point, each) for each in (inner, *inner.parents))
