"""Locks and calls that are safe under Ctrl-C. It uses only the standard library."""

from ._interrupts import Latch, Lock, completely, locked, uninterrupted

__all__ = ["Latch", "Lock", "completely", "locked", "uninterrupted"]
