"""The Loader in two real processes under each trainer, and sharded over jax's devices."""

import importlib.util
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import ranks
from helpers import run_python

pytestmark = pytest.mark.slow
LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def written(folder):
    return [json.loads(Path(folder, f"rank-{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize(("trainer", "package"), [("torchrun", "torch"), ("lightning",) * 2, ("accelerate",) * 2])
def test_ranks_have_disjoint_complete_epochs_and_resume_exactly(trainer, package, tmp_path):
    if not importlib.util.find_spec(package):
        pytest.skip(f"needs {package}")
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    command = [sys.executable, *([] if trainer == "lightning" else launcher), ranks.__file__, trainer, tmp_path]
    done = subprocess.run(command, env=os.environ | LOOPBACK, cwd=tmp_path, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    runs = written(tmp_path)
    epochs = np.array([run.pop("whole") for run in runs]).reshape(2, ranks.EPOCHS, -1, ranks.BATCH)
    for epoch in range(ranks.EPOCHS):
        assert sorted(epochs[:, epoch].ravel()) == list(range(ranks.ROWS))
    assert len({epochs[0, epoch].tobytes() for epoch in range(ranks.EPOCHS)}) == ranks.EPOCHS
    for whole, resumed in zip(epochs, runs, strict=True):
        assert len(resumed) >= 2
        for name, batches in resumed.items():
            assert batches == whole.reshape(-1, ranks.BATCH)[int(name.split()[1]) :].tolist(), name


def test_each_jax_host_reads_only_its_share(tmp_path):
    pytest.importorskip("jax")
    settings = {"JAX_PORT": free_port(), "JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu", **LOOPBACK}
    command = [sys.executable, ranks.__file__, "jax", tmp_path]
    hosts = [subprocess.Popen(command, env=os.environ | settings | {"RANK": str(rank)}) for rank in range(2)]
    try:
        assert [host.wait(200) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    first, second = written(tmp_path)
    assert first["split"] == second["split"] == np.hstack([first["split, read"], second["split, read"]]).tolist()
    assert first["shared"] == second["shared"] == first["shared, read"] == second["shared, read"]
    assert sorted(np.ravel(first["split"])) == sorted(np.ravel(first["shared"])) == list(range(ranks.ROWS))
    assert first["indexed"] == second["indexed"] == list(range(8, 16))


def test_eight_jax_devices():
    pytest.importorskip("jax")
    code = """
        import pickle
        import jax, numpy as np, pytest
        import uniframe_data as ud, uniframe_interface as ui
        jax.config.update("jax_num_cpu_devices", 8)
        from jax.sharding import NamedSharding, PartitionSpec

        mesh = jax.make_mesh((4, 2), ("data", "model"))
        rows = {"n": np.arange(42), "cam": np.random.default_rng(0).integers(0, 256, (42, 8, 8, 3), np.uint8)}
        source = ud.from_arrays(rows | {"text": np.array(["a"] * 42, object)})
        for spec, shard_rows in ((PartitionSpec(("data", "model")), 2), (PartitionSpec("data", "model"), 4)):
            sharding = NamedSharding(mesh, spec)
            view = source.to("jax", sharding).map(ui.Rescale()).map(lambda rows: {"n": rows["n"] + 0}, "n")
            view = pickle.loads(pickle.dumps(view))
            for options in ({}, {"processes": True, "workers": 1}, {"sampler": ud.UniformSampler()}):
                with ud.Loader(view, 16, **options) as loader:
                    batches = list(loader)
                for batch in batches:
                    np.testing.assert_allclose(batch["cam"], rows["cam"][np.asarray(batch["n"])] / 255, 1e-6)
                    assert len(batch["n"].devices()) == 8 and batch["text"][0] == "a"
                assert batches[0]["cam"].sharding == sharding == view[:16]["cam"].sharding
                assert {len(shard.data) for shard in batches[0]["n"].addressable_shards} == {shard_rows}
            assert view[5]["n"] == 5 and view[[]]["n"].shape == (0,)
            with pytest.raises(ValueError, match="does not divide"):
                ud.Loader(view, 6)
    """
    run_python(code)
