"""The kernels on narrower targets than this machine's, and at the other count of lanes."""

import os
import platform
import subprocess
import sys

import pytest
from llvmlite import binding

from engine.simd.jit import LANES
from tests.support import ROOT

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
TARGETS = {"generic": {"NUMBA_CPU_NAME": "generic", "ICLBAYES_LANES": "16"}}
if platform.machine() == "x86_64" and binding.get_host_cpu_features().get("avx2"):
    TARGETS["avx2"] = {**AVX2, "ICLBAYES_LANES": str(48 - LANES)}
CHECKS = [
    "tests/engine/regression/risk/test_risk.py::test_rounding_error_against_120_digits",
    "tests/engine/sweeps/test_sweep.py::test_the_kernel_version_names_these_values",
    "tests/hmm_ginc/test_inference.py::test_likelihoods_equal_hmmlearns_on_the_full_model",
]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.slow
def test_results_are_right_on_other_targets(target):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *CHECKS]
    process = subprocess.run(
        command, cwd=ROOT, env=os.environ | TARGETS[target], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout
