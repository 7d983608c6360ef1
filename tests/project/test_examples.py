"""Each example runs, briefly."""

import re
import subprocess
import sys

import pytest
from helpers import ROOT

EXAMPLES = ROOT / "examples"


def run_example(name, *arguments, cwd=None):
    command = [sys.executable, EXAMPLES / f"{name}.py", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result.stdout


def check_that_the_loss_falls(framework, path, *options):
    pytest.importorskip(framework)
    output = run_example(f"behaviour_cloning_{framework}", path, "--steps", 100, *options)
    first, *_, last = map(float, re.findall(r"loss (\S+)", output))
    assert last < 0.9 * first


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_behaviour_cloning(demo_dataset, framework):
    check_that_the_loss_falls(framework, demo_dataset)


def test_behaviour_cloning_on_real_cameras(real_data):
    check_that_the_loss_falls("torch", real_data / "lerobot/dobot_cr5_grasp_v21", "--batch-size", 12)


def test_behaviour_cloning_on_real_states(real_data):
    check_that_the_loss_falls("jax", real_data / "robomimic_hdf5/robosuite_lift")


@pytest.mark.parametrize(("name", "framework"), [("dqn_cartpole", "torch"), ("sac_pendulum", "jax")])
def test_online_learning_runs(name, framework):
    pytest.importorskip(framework), pytest.importorskip("gymnasium")
    assert re.fullmatch(r"step 1000: return -?\d+\n", run_example(f"{name}_{framework}", "--steps", 1000))


@pytest.mark.parametrize(
    ("name", "framework", "steps"), [("dqn_inside_jit", "jax", 3000), ("ppo_cartpole_torch", "torch", 10_000)]
)
def test_the_return_rises(name, framework, steps):
    pytest.importorskip(framework), pytest.importorskip("gymnasium")
    assert max(map(int, re.findall(r"return (\d+)", run_example(name, "--steps", steps)))) > 80  # Chance gets 22.


def test_a_recurrent_model_learns_from_burnt_in_slices():
    pytest.importorskip("torch")
    first, *_, last = map(float, re.findall(r"loss (\S+)", run_example("recurrent_burn_in_torch", "--updates", 101)))
    assert last < 0.3 * first


@pytest.mark.parametrize("options", [[], ["--ray"]])
def test_ape_x_runs(options):
    pytest.importorskip("torch"), pytest.importorskip("ray")
    assert re.search(r"update 250, \d+ steps: return \d+", run_example("ape_x_cartpole", "--updates", 250, *options))


def test_the_world_model_pipeline():
    output = run_example("world_model_pipeline")
    assert "[16, 8, 8]" in output and re.search(r"primary_images +uint8 +\(32, 2, 64, 64, 3\)", output)


def test_the_codec_comparison(demo_dataset, tmp_path):
    pytest.importorskip("matplotlib")
    output = run_example("compare_codecs", demo_dataset, cwd=tmp_path)
    assert min(map(float, re.findall(r"(\S+) dB", output))) > 30 and (tmp_path / "codecs.png").stat().st_size > 10_000


def test_many_robots(real_data):
    output = run_example("many_robots", real_data / "lerobot")
    assert "(32, 224, 224, 3)" in output and "(32, 50, 32)" in output and "robots: {0, 1, 2}" in output
    assert float(re.search(r"\(50, 26\) error: (\S+)", output)[1]) < 1e-5
