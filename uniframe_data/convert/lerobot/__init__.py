"""Writes a Batch as a LeRobot v3.0 or v2.1 dataset.

Its interface is `to_lerobot` in the module `export`, and the module `features`; both import pyarrow and av. It uses
the modules of `convert`, and the same folders as they do.
"""
