"""What each process of a real two-process job runs: ranks.py TRAINER FOLDER. It writes the batches that it saw."""

import json
import os
import sys
from pathlib import Path

import numpy as np

import uniframe_data as ud

ROWS, BATCH, EPOCHS = 24, 4, 3
STOPS = (4, 6)  # Steps: within the second epoch, and at its end.


def new_loader():
    return ud.Loader(ud.from_arrays({"n": np.arange(ROWS)}).to("torch"), BATCH, rank="auto")


def own_loop(loader, first_epoch, after_step):
    seen = []
    for epoch in range(first_epoch, EPOCHS):
        loader.set_epoch(epoch)
        for rows in loader:
            seen.append(rows["n"].tolist())
            after_step(len(seen))
    return seen


def under_torchrun(folder):
    import torch

    torch.distributed.init_process_group("gloo")
    loader = new_loader()

    def save(step):
        if torch.distributed.get_rank() == 0:
            torch.save(loader.state_dict(), folder / f"{step}.pt")
        torch.distributed.barrier()

    runs = {"whole": own_loop(loader, 0, save)}
    for stop in STOPS:
        resumed = new_loader()
        resumed.load_state_dict(state := torch.load(folder / f"{stop}.pt"))
        runs[f"step {stop}"] = own_loop(resumed, state["epoch"], int)
    torch.distributed.destroy_process_group()
    return runs


def under_accelerate(folder):
    from accelerate import Accelerator

    def prepared():
        accelerator = Accelerator(cpu=True)
        loader = accelerator.prepare(new_loader())
        accelerator.register_for_checkpointing(loader)
        return accelerator, loader

    def save(step):
        accelerator.save_state(folder / str(step))
        accelerator.wait_for_everyone()

    accelerator, loader = prepared()
    runs = {"whole": own_loop(loader, 0, save)}
    for stop in STOPS:
        accelerator, resumed = prepared()
        accelerator.load_state(folder / str(stop))
        runs[f"step {stop}"] = own_loop(resumed, resumed.state_dict()["epoch"], int)
    accelerator.end_training()
    return runs


def under_lightning(folder):
    import lightning
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))
            self.seen = []

        def training_step(self, rows):
            self.seen.append(rows["n"].tolist())
            return (self.weight * rows["n"]).mean()

        def validation_step(self, rows):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    def fit(savers=(), checkpoint=None):
        model = Model()
        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": bool(savers)}
        trainer = lightning.Trainer(
            accelerator="cpu", devices=2, strategy="ddp", max_epochs=EPOCHS, callbacks=list(savers), **quiet
        )
        trainer.fit(model, new_loader(), new_loader(), ckpt_path=checkpoint)
        return model.seen

    every = {"save_top_k": -1, "filename": "{step}", "auto_insert_metric_name": False}
    savers = [
        ModelCheckpoint(folder / "step", every_n_train_steps=1, **every),
        ModelCheckpoint(folder / "epoch", save_on_train_epoch_end=True, **every),
        ModelCheckpoint(folder / "validation", save_on_train_epoch_end=False, every_n_epochs=2, **every),
    ]
    runs = {"whole": fit(savers)}
    for kind, stop in (("step", 4), ("step", 6), ("epoch", 6), ("validation", 6)):
        runs[f"{kind} {stop}"] = fit(checkpoint=folder / kind / f"{stop}.ckpt")
    return runs


def under_jax(folder):
    """Each of two hosts has four devices. The rows that a host reads pass through a function that notes them."""
    import jax
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    rank = int(os.environ["RANK"])
    address = f"127.0.0.1:{os.environ['JAX_PORT']}"
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    mesh = Mesh(np.array(jax.devices()).reshape(2, 4), ("hosts", "chips"))
    gathered = jax.jit(lambda array: array, out_shardings=NamedSharding(mesh, PartitionSpec()))
    read = []

    def note(rows):
        read.append(rows["n"].tolist())
        return rows

    data = ud.from_arrays({"n": np.arange(ROWS)}).map(note)
    runs = {}
    for name, axes in (("split", ("hosts", "chips")), ("shared", "chips")):
        sharded = data.to("jax", NamedSharding(mesh, PartitionSpec(axes)))
        read.clear()
        runs[name] = [np.asarray(gathered(rows["n"])).tolist() for rows in ud.Loader(sharded, BATCH, workers=1)]
        runs[f"{name}, read"] = read.copy()
    runs["indexed"] = np.asarray(gathered(sharded[8:16]["n"])).tolist()
    return runs


if __name__ == "__main__":
    trainer, folder = sys.argv[1], Path(sys.argv[2])
    runs = globals()[f"under_{trainer}"](folder)
    rank = os.environ.get("RANK") or os.environ.get("LOCAL_RANK", "0")
    (folder / f"rank-{rank}.json").write_text(json.dumps(runs))
