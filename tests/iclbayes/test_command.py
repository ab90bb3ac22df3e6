import os
import pty
import resource
import signal
import subprocess

import pytest

import iclbayes
from tests.support import COMMAND, assert_refused, run, run_afresh, started

SMALL = ["risk", "--k", "0,1,1e9", "--prompts", "1e4"]


@pytest.mark.slow
def test_risk_prints_saves_and_plots(tmp_path):
    process = run_afresh(*SMALL, "--delta", "1/4", "-o", "r.nc", "--plot", "r.png", cwd=tmp_path)
    saved = iclbayes.load_result(tmp_path / "r.nc")
    assert saved.identical(iclbayes.risk(k=[0, 1, 10**9], prompts=10_000, delta=0.25))
    printed = [float(line.split()[1]) for line in process.stdout.splitlines()[1:]]
    assert printed == pytest.approx(saved.learning_risk.values, rel=1e-5)
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")
    run("plot", "r.nc", "-o", "r.pdf", cwd=tmp_path, check=True)
    assert (tmp_path / "r.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["missing.yaml"], "missing.yaml"),
        (["--delta", "-1"], "delta"),
        (["--threads", "0"], "threads"),
        (["-o", "nowhere/r.nc"], "does not exist"),
        (["-o", "."], "folder"),
        (["c.yaml", "-o", "c.yaml"], "also uses"),
        (["--plot", "r.txt"], ".png"),
    ],
)
@pytest.mark.slow
def test_bad_input_is_refused_before_the_work(tmp_path, arguments, word):
    assert_refused(run("risk", "--prompts", "1e12", *arguments, cwd=tmp_path, timeout=60), word)


def test_a_full_disk_leaves_the_previous_result(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    iclbayes.risk(k=0, prompts=2)  # The kernel's cache is written before the limit applies.
    (tmp_path / "r.nc").write_bytes(b"previous")
    process = run_afresh(*SMALL, "-o", "r.nc", cwd=tmp_path, preexec_fn=limit_file_size)
    assert process.returncode == 1
    assert "writing failed" in process.stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"previous"]


def test_a_terminal_shows_progress_and_ctrl_c_stops_the_run(tmp_path):
    (tmp_path / "r.nc").write_bytes(b"previous")
    reader, terminal = pty.openpty()
    command = [*COMMAND, "risk", "--prompts", "1e12", "-o", tmp_path / "r.nc"]
    environment = {**os.environ, "TERM": "xterm"}
    with started(command, subprocess.Popen, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        while b"0%" not in shown:
            shown += os.read(reader, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        while b"nothing was saved" not in shown:
            shown += os.read(reader, 4096)
    os.close(reader)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"previous"]


@pytest.mark.slow
def test_presets_are_listed_and_printed():
    assert "early-ascent" in run("presets").stdout
    assert run("presets", "basis").stdout == iclbayes.preset_config("basis")
    assert_refused(run("presets", "basic"), "did you mean 'basis'")
