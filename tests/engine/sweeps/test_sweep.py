"""Sweeps in this process: the grid, its bits and its saved work."""

import json
import shutil
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import version
from engine.simd.jit import LANES
from engine.sweeps import jobs, run, shards
from iclbayes import InputError, load_result, plan_sweep, risk, sweep
from tests.support import DATA

SMALL = {"k": "0..3", "prompts": 100}
GRID = {**SMALL, "sweep": {"prior.delta_mu": ["1/9", 1], "task.label_noise": [0, 0.5]}}


@pytest.fixture
def computed(monkeypatch):
    """The units that are run, as they happen."""
    units = []

    def spy(job, stop):
        units.extend(unit for unit, _ in job.units)
        return jobs.run_job(job, stop)

    monkeypatch.setattr(run, "run_job", spy)
    return units


def assert_same_bits(point, alone):
    point = point.sel({dim: alone[dim] for dim in alone.dims})
    for name in alone:
        np.testing.assert_array_equal(point[name], alone[name])


def test_points_equal_lone_runs_and_ragged_ones_are_padded():
    base = {**SMALL, "diagnostics": True, "bounds": True, "seed": 3}
    size = {"prior.dim": [2, 4], "prior.components": [5, 3]}
    grid = {"size": size, "prior": {"delta_mu": [0, 1]}, "task.label_noise": [0, 0.5]}
    result = sweep({**base, "prior": {"preset": "random", "delta": 0.3}, "sweep": grid})
    assert result.psi_w.dims == ("size", "delta_mu", "label_noise", "k", "component")
    for i, j, n in np.ndindex(2, 2, 2):
        prior = {"preset": "random", "dim": [2, 4][i], "components": [5, 3][i]}
        prior |= {"delta_mu": j, "delta_w": 0.3}
        alone = risk({**base, "prior": prior, "task": {"label_noise": n / 2}})
        assert_same_bits(result.isel(size=i, delta_mu=j, label_noise=n), alone)
    assert result.posterior_weight.isel(size=1, component=[3, 4]).isnull().all()
    assert "noiseless" in result.learning_bound.reason
    assert sweep(json.loads(result.attrs["config"])).identical(result)


def test_presets_with_their_own_k_and_clashing_names():
    grid = {"prior.preset": ["zero-shot", "early-ascent"], "prompts": [50, 60]}
    result = sweep({"sweep": grid})
    for name in grid["prior.preset"]:
        alone = risk(preset=name, prompts=60).drop_vars("prompts")
        assert_same_bits(result.sel(preset=name, prompts=60), alone)
    assert sweep(json.loads(result.attrs["config"])).identical(result)
    grid = {"seed": "0..1", "prior.seed": [2**64 - 1], "task.prior.delta": "linspace(0, 1, 3)"}
    result = sweep({**SMALL, "prior": {"preset": "random"}, "sweep": grid})
    assert result.learning_risk.dims == ("seed", "prior_seed", "delta", "k")
    assert sweep(json.loads(result.attrs["config"])).identical(result)
    result = sweep({**SMALL, "sweep": {"seed": [1, 2]}}, seed=5)
    assert result.learning_risk.dims == ("k",)
    assert sweep(json.loads(result.attrs["config"])).identical(result)


def test_a_huge_point_is_split_and_keeps_its_bits(computed):
    config = {"k": 0, "prompts": 2_500_000, "bounds": True}
    result = sweep({**config, "sweep": {"seed": [4]}})
    assert len(computed) == 3
    assert_same_bits(result.sel(seed=4), risk(config, seed=4))


def test_only_new_points_run(tmp_path, computed, monkeypatch):
    out = tmp_path / "s.nc"
    first = sweep(GRID, out)
    assert load_result(out).identical(first)
    assert sweep(GRID, out).identical(first)
    wider = {**SMALL, "sweep": {"task.label_noise": [0.5, 2, 0], "prior.delta_mu": [1, 1 / 9]}}
    assert plan_sweep(wider, out).saved_points == 4
    extended = sweep(wider, out)
    assert len(computed) == 4 + 2
    assert extended.identical(sweep(wider))

    computed.clear()
    assert not sweep(GRID, out, seed=1).learning_risk.equals(first.learning_risk)
    monkeypatch.setattr(version, "KERNEL_VERSION", 10**6)
    sweep(GRID, out)
    assert len(computed) == 4 + 4


@given(place=st.floats(0, 0.999), truncate=st.booleans())
@pytest.mark.slow
def test_damage_costs_only_the_pieces_it_touches(tmp_path_factory, place, truncate):
    out = tmp_path_factory.mktemp("damage") / "s.nc"
    whole = sweep(GRID, out)
    (shard,) = out.parent.glob("*/*.shard")
    data = bytearray(shard.read_bytes())
    at = int(place * len(data))
    data[at] ^= 0x41
    shard.write_bytes(data[:at] if truncate else data)
    assert plan_sweep(GRID, out).saved_points == (at * 4 // len(data) if truncate else 3)
    assert sweep(GRID, out).identical(whole)


def test_work_from_another_cpu_is_used_and_recorded(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(jobs, "cpu_kind", lambda: "other")
        sweep({**SMALL, "sweep": {"seed": [0]}}, tmp_path / "s.nc")
    result = sweep({**SMALL, "sweep": {"seed": [0, 1, 2]}}, tmp_path / "s.nc")
    assert json.loads(result.attrs["cpus"]) == {"other": 1, jobs.cpu_kind(): 2}


def test_stored_formats_open_and_a_newer_one_is_refused(tmp_path):
    stored = load_result(DATA / "sweep-v1.nc")
    shutil.copy(DATA / "sweep-v1.shard", tmp_path)
    data = (tmp_path / "sweep-v1.shard").read_bytes()
    piece = shards.Shards(tmp_path).read(data[21:37])
    np.testing.assert_array_equal(piece.arrays["learning_risk"], stored.learning_risk[0])
    body = b"\x63\x00" + data[21:]
    (tmp_path / "new.shard").write_bytes(data[:15] + zlib.crc32(body).to_bytes(4, "little") + body)
    with pytest.raises(InputError, match=r"new\.shard: has format version '99'"):
        shards.Shards(tmp_path)


def test_the_kernel_version_names_these_values():
    """If this fails, the draws have changed: raise KERNEL_VERSION, then update the values."""
    result = risk({"task": {"prior": "own"}}, k="0..9,1e6", prompts=200_000)
    by_lanes = {16: 2.54576577362, 32: 2.54247463342}
    found = version.KERNEL_VERSION, result.retrieval_risk.sum().item()
    assert found == pytest.approx((3, by_lanes[LANES]), rel=1e-9)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("prior.delta_m: [1]", r"line 2: sweep.prior.delta_m: .*did you mean 'prior.delta_mu'"),
        ("prior.delta: [1, -1]", r"line 2: sweep.prior.delta: expected a value from 0"),
        ("prior.delta: [0.5, 1/2]", "twice"),
        ("prior.delta: []", "is empty"),
        ("k: [1, 2]", "cannot be swept"),
        ("task.query_shift: [[1, 2, 3]]", "expected a number or a name"),
        ("prior.delta: [1]\n  prior.sigma_w: [1]", "line 3: prior.sigma_w: contradicts"),
        ("both: {seed: [1, 2], prompts: [5]}", "one length"),
        ("delta: {seed: [1, 2]}", "a new name"),
        ("seed: [1]\n  both: {seed: [2]}", "a second time"),
        ("task.target: [0, 4]", r"line 2: task.target: is 4.*point task.target = 4"),
        ("seed: 0..9999\n  prior.delta: linspace(0, 1, 9999)", "the limit is"),
    ],
)
def test_a_bad_grid_is_refused_before_any_work(tmp_path, lines, message):
    (tmp_path / "c.yaml").write_text(f"sweep:\n  {lines}\n")
    with pytest.raises(InputError, match=message):
        sweep(tmp_path / "c.yaml", tmp_path / "s.nc")
    assert [path.name for path in tmp_path.iterdir()] == ["c.yaml"]


def test_a_plan_gives_the_size_and_writes_nothing(tmp_path):
    config = {**GRID, "diagnostics": True, "bounds": True}
    plan = plan_sweep(config, tmp_path / "s.nc")
    assert (plan.points, plan.saved_points, list(tmp_path.iterdir())) == (4, 0, [])
    assert plan.output_bytes == pytest.approx(sweep(config).nbytes, rel=0.05)


@pytest.mark.parametrize(
    "where", [{"threads": 2}, pytest.param({"workers": 2}, marks=pytest.mark.slow)]
)
def test_a_long_precision_point_is_spread_and_keeps_its_bits(monkeypatch, where):
    spread = []
    monkeypatch.setattr(jobs, "_SECONDS_BEFORE_SPREADING", 0.02)
    monkeypatch.setattr(
        run, "whole_point", lambda *given: spread.append(1) or jobs.whole_point(*given)
    )
    config = {"k": "7,8,40..60", "diagnostics": True}
    result = sweep({**config, "sweep": {"precision": [0.2, 0.0005]}}, **where)
    assert len(spread) == 1
    assert_same_bits(result.sel(precision=0.0005), risk(config, precision=0.0005, threads=1))
