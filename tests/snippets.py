"""Running the docs' snippets inside this process, which has already imported and loaded it all."""

import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import matplotlib
from typer.testing import CliRunner

from iclbayes.cli import app

# The shell hands each command to us on its descriptor 3, and waits for the output and the status.
_COMMAND = r"""
exec 3>&1 4<&0 1>/dev/null 0</dev/null
iclbayes() {
    { printf '%q ' "$@"; echo; } >&3
    read -r status <&4
    cat .output
    return "$status"
}
"""


def run_shell(script):
    """A script of bash, in the current folder."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["bash", "-ec", _COMMAND + script], **pipes) as shell:
        try:
            for line in shell.stdout:
                outcome = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
                assert outcome.exit_code == 0, line + outcome.output
                Path(".output").write_text(outcome.stdout)
                print(outcome.exit_code, file=shell.stdin, flush=True)
        except BaseException:
            shell.kill()
            raise
    assert shell.returncode == 0


def run_python(path, *arguments):
    with patch.object(sys, "argv", [str(path), *arguments]), matplotlib.rc_context():
        runpy.run_path(str(path), run_name="__main__")
