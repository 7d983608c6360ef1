import json
import re
import subprocess
import sys

import numpy as np
import pytest
from helpers import CAMERA, run_python, write_lerobot

import uniframe_data as ud
from uniframe_data.cli import main


def run(capsys, *arguments):
    return main(list(map(str, arguments))), *capsys.readouterr()


def test_the_demo_learns_and_prints_no_encoder_log():
    result = subprocess.run([sys.executable, "-m", "uniframe_data", "demo"], capture_output=True, text=True, check=True)
    first, *_, last = map(float, re.findall(r"loss ([\d.]+)", result.stdout))
    assert last < first / 2 and not result.stderr


def test_info(tmp_path, capsys):
    write_lerobot(tmp_path)
    code, output, _ = run(capsys, "info", tmp_path, "--json")
    summary = json.loads(output)
    assert (code, summary["format"], summary["steps"], summary["episodes"]) == (0, "lerobot", 21, 3)
    assert summary["keys"][CAMERA]["shape"] == [48, 96, 3]
    assert re.search(rf"{CAMERA} +uint8 \[48, 96, 3\]", run(capsys, "info", tmp_path)[1])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "it is empty"),
        (b"hello", "unknown layout"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
    ],
)
@pytest.mark.parametrize("command", ["info", "verify"])
def test_a_fault_is_one_line(tmp_path, capsys, command, content, cause):
    if content is not None:
        (tmp_path / "a.hdf5").write_bytes(content)
    code, output, errors = run(capsys, command, tmp_path / "a.hdf5")
    assert (code, output, errors.count("\n")) == (1, "", 1) and cause in errors and "a.hdf5" in errors


def test_convert_and_verify(tmp_path, capsys):
    write_lerobot(tmp_path / "source")
    choices = ["--storage", f"{CAMERA}=image:format=jpeg,quality=80", "action=hdf5", "--episodes", "0,2"]
    code, output, _ = run(capsys, "convert", tmp_path / "source", tmp_path / "new", *choices, "--resize", "24x48")
    assert code == 0 and re.search(rf"{CAMERA} +image .* PSNR \d\d\.\d dB", output) and "total" in output
    dataset = ud.open_dataset(tmp_path / "new")
    assert dataset.episodes.lengths.tolist() == [7, 9] and dataset.space[CAMERA].shape == (24, 48, 3)
    assert run(capsys, "verify", tmp_path / "new")[0] == 0

    rows = next((tmp_path / "new").rglob("rows.bin"))
    rows.write_bytes(rows.read_bytes()[:-1] + b"?")
    code, _, errors = run(capsys, "verify", tmp_path / "new")
    assert code == 1 and "episode 1" in errors


def test_importing_and_reading_load_no_framework(tmp_path):
    write_lerobot(tmp_path)
    code = """
        import sys, uniframe_data as ud
        print(sorted({"torch", "jax", "av", "h5py", "pyarrow", "numba"} & set(sys.modules)))
        dataset = ud.open_dataset(sys.argv[1])
        dataset[:3], dataset.backend.xp
        print(sorted({"torch", "jax"} & set(sys.modules)))
    """
    assert run_python(code, tmp_path).split() == ["[]", "[]"]


COMMANDS = ["demo", "info", "stats", "check", "view", "edit", "compact", "convert", "verify", "lerobot-train"]


@pytest.mark.parametrize("command", COMMANDS)
def test_the_help_explains_the_command_and_each_of_its_arguments(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    _, description, *sections = capsys.readouterr().out.split("\n\n")
    assert description[0].isupper() and description.endswith(".")
    entries = re.split(r"\n  (?=\S)", "\n".join(sections))[1:]
    assert entries and all(re.search(r"\s{2,}[a-z]", entry) for entry in entries), entries


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["info", "data", "--episodes", "first"], "episodes such as 0,3,10:20, got 'first'"),
        (["convert", "data", "out", "--resize", "224"], "a size such as 224x224, got '224'"),
        (["check", "data", "--threshold", "jump=high"], "NAME=NUMBER"),
        (["view", "data", "--port", "any"], "a whole number, got 'any'"),
        (["lerobot-train", "--uniframe.key_map", "{"], "JSON, got '{'"),
        (["stats", "data", "--colour"], "unrecognized arguments: --colour"),
    ],
)
def test_a_wrong_argument_is_one_line_that_says_what_is_expected(arguments, expected, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("uniframe: ") and expected in line and line.endswith(f"`uniframe {arguments[0]} --help`")


def test_steps_may_count_from_the_end(tmp_path, capsys):
    with ud.DatasetWriter(tmp_path / "data") as writer:
        writer.add_episode({"step": np.arange(10)})
    assert main(["edit", str(tmp_path / "data"), "--trim", "-1", "-3:"]) == 0
    assert ud.open_dataset(tmp_path / "data")[:]["step"].tolist() == [7, 8, 9]
    assert main(["edit", str(tmp_path / "data"), "--trim", "last", "1:"]) == 1
    assert capsys.readouterr().err == "uniframe: expected a whole number, got 'last'\n"
