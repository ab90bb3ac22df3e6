"""The limits that containers, batch jobs and the environment set on memory and threads."""

import math

import pytest

from engine.core import cgroups, resources
from engine.core.errors import InputError
from engine.core.resources import check_memory, thread_count, thread_limit

V2 = "0::/slurm/job/step\n", [("/", "cgroup2", "rw", "")]
V1 = (
    "4:memory:/slurm/job/step\n3:cpuset:/other\n2:cpu,cpuacct:/slurm/job/step\n0::/\n",
    [
        ("/", "cgroup", "rw,memory", "memory"),
        ("/", "cgroup", "rw,cpuset", "cpuset"),
        ("/", "cgroup", "rw,cpu,cpuacct", "cpu"),
        ("/", "cgroup2", "rw", "unified"),
    ],
)
CONTAINER = "4:memory:/docker/abc/job\n", [("/docker/abc", "cgroup", "rw,memory", "memory")]


@pytest.fixture
def inside(tmp_path, monkeypatch):
    """Put this process in control groups that hold the given files."""

    def enter(layout, files):
        groups, mounts = layout
        lines = [
            f"36 27 0:32 {root} {tmp_path / folder} rw shared:9 - {kind} {kind} {options}\n"
            for root, kind, options, folder in mounts
        ]
        for name, text in {"cgroup": groups, "mountinfo": "".join(lines), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(resources, "allowed_cores", lambda: 64)
    for cached in ("_installed_memory", "_cpu_quota"):
        monkeypatch.setattr(resources, cached, getattr(resources, cached).__wrapped__)
    return enter


@pytest.mark.parametrize("level", ["", "slurm/", "slurm/job/", "slurm/job/step/"])
@pytest.mark.parametrize(
    ("layout", "pattern", "no_limit"),
    [(V2, "{}memory.max", "max\n"), (V1, "memory/{}memory.limit_in_bytes", f"{2**63 - 4096}\n")],
)
def test_the_least_memory_limit_of_any_ancestor_applies(inside, layout, pattern, no_limit, level):
    limits = {"slurm/job/step/": no_limit, "slurm/": "2000000000\n", "slurm/other/": "1\n"}
    limits[level] = "1000000000\n"
    inside(layout, {pattern.format(folder): text for folder, text in limits.items()})
    with pytest.raises(InputError, match=r"can spare 0\.8 GB"):
        check_memory(0.9e9, "this")


def test_a_container_sees_only_its_part_of_the_tree(inside):
    inside(CONTAINER, {"memory/job/memory.limit_in_bytes": "5\n"})
    assert cgroups.memory_limit() == 5


@pytest.mark.parametrize(
    ("layout", "files", "threads"),
    [
        (V2, {"slurm/cpu.max": "250000 100000\n", "slurm/job/cpu.max": "max 100000\n"}, 3),
        (V2, {"cpu.max": "800000 100000\n", "slurm/job/step/cpu.max": "5000 50000\n"}, 1),
        (V2, {"cpu.max": "12800000 100000\n"}, 64),
        (V1, {"cpu/slurm/cpu.cfs_quota_us": "200\n", "cpu/slurm/cpu.cfs_period_us": "50\n"}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_a_cpu_quota_limits_the_threads(inside, layout, files, threads):
    inside(layout, files)
    assert thread_count(None) == threads


def test_a_system_without_control_groups_has_no_limits(inside):
    assert (cgroups.memory_limit(), thread_count(None)) == (math.inf, 64)


@pytest.mark.parametrize(
    ("text", "threads"), [("3", 3), (" 5,2", 5), ("", 64), ("0", 64), ("-1", 64), ("many", 64)]
)
def test_omp_num_threads_is_the_default_thread_count(inside, monkeypatch, text, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert (thread_count(None), thread_count(7)) == (threads, 7)
    with thread_limit(9):
        assert thread_count(None) == 9
