"""Writes a Batch as a LeRobot v3.0 dataset."""
