"""Rerun's way from an MCAP file to 64 aligned rows with decoded pictures: PATH."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import simplejpeg
from harness import serve

COMMAND = str(Path(sys.executable).with_name("rerun"))
TIMES = 1_790_000_000_000_000_000 + (np.arange(64) + 1) * 1_000_000_000 // 30

if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=Path(sys.argv[1]).parent) as folder:
        # Rerun reports its use unless it is told not to, and keeps that setting in the home folder.
        os.environ.update(HOME=folder, XDG_CONFIG_HOME=folder, RUST_LOG="error")
        subprocess.run([COMMAND, "analytics", "disable"], check=True, capture_output=True)
        import rerun

        def measure() -> float:
            began = time.perf_counter()
            converted = f"{folder}/log.rrd"
            subprocess.run([COMMAND, "mcap", "convert", sys.argv[1], "-o", converted], check=True, capture_output=True)
            with rerun.server.Server(host="127.0.0.1", datasets={"log": [converted]}) as server:
                view = server.client().get_dataset("log").filter_contents(["/arm", "/pancake", "/joint_states/**"])
                rows = view.reader("message_log_time", fill_latest_at=True, using_index_values=TIMES.astype("M8[ns]"))
                table = rows.to_arrow_table()
                for camera in ("/arm", "/pancake"):
                    for row in table[f"{camera}:EncodedImage:blob"]:
                        simplejpeg.decode_jpeg(row[0].values.to_numpy())
                return time.perf_counter() - began

        serve(measure)
