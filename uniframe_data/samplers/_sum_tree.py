"""A tree of sums with eight children to a node, so that a node's children are one cache line.

The levels lie in one array, the root first; `starts` has the place of each. A sum is always added up anew from its
children, so rounding errors never pile up.
"""

import numpy as np

from uniframe_interface.arrays import Host
from uniframe_interface.compiled import kernel, prefetch

FAN = 8


def level_starts(capacity: int) -> Host:
    """With the size of the whole array at the end."""
    sizes = [capacity]
    while sizes[-1] > 1 or len(sizes) == 1:
        sizes.append(-(-sizes[-1] // FAN))
    return np.cumsum([0, *(-(-size // FAN) * FAN for size in reversed(sizes))])


@kernel
def assign(tree: Host, starts: Host, slots: Host, masses: Host) -> None:
    nodes = slots.copy()
    for n in range(len(nodes)):
        tree[starts[-2] + nodes[n]] = masses[n]
    for level in range(len(starts) - 3, -1, -1):
        previous = -1
        for n in range(len(nodes)):
            node = nodes[n] = nodes[n] >> 3
            if node != previous:
                at = np.uint64(starts[level + 1] + node * FAN)
                previous = node
                total = 0.0
                for child in range(FAN):
                    total += tree[at + np.uint64(child)]
                tree[starts[level] + node] = total


@kernel
def find(tree: Host, starts: Host, left: Host, first: int, capacity: int, nodes: Host) -> None:
    """`left` has fractions of the total mass. The zeros `nodes` become the id whose slot holds each of them, and `left`
    its mass, which is never 0."""
    for n in range(len(left)):
        left[n] *= tree[0]
    before = np.zeros(FAN)
    for level in range(1, len(starts) - 1):
        for n in range(len(nodes)):
            at = np.uint64(starts[level] + nodes[n] * FAN)
            rest = left[n]
            chosen = 0
            total = 0.0
            for child in range(FAN - 1):  # Counted and looked up, because choosing between floats compiles to a branch.
                total += tree[at + np.uint64(child)]
                before[child + 1] = total
                chosen += total <= rest
            while chosen and not tree[at + np.uint64(chosen)] > 0:  # Rounding can lead past the last child with mass.
                chosen -= 1
            nodes[n] = nodes[n] * FAN + chosen
            left[n] = rest - before[np.uint64(chosen)]
            prefetch(tree, (starts[level + 1] + nodes[n] * FAN) * 8)
    oldest = first % capacity
    for n in range(len(nodes)):
        left[n] = tree[starts[-2] + nodes[n]]
        nodes[n] += first - oldest + (capacity if nodes[n] < oldest else 0)


@kernel
def update(tree: Host, starts: Host, ids: Host, masses: Host, first: int, stop: int, capacity: int) -> float:
    """Skips the ids before `first`. Returns the largest mass set; or, changing nothing, -1 for a bad mass and -2 for a
    bad id."""
    slots = np.empty(len(ids), np.int64)
    kept = np.empty(len(ids))
    count = 0
    largest = 0.0
    oldest = first % capacity
    for n in range(len(ids)):
        if not masses[n] < 1e290:
            return -1.0
        if not 0 <= ids[n] < stop:
            return -2.0
        if ids[n] >= first:
            slot = ids[n] - first + oldest
            slots[count] = slot - capacity if slot >= capacity else slot
            kept[count] = masses[n]
            count = count + 1
            largest = max(largest, masses[n])
    assign(tree, starts, slots[:count], kept[:count])
    return largest
