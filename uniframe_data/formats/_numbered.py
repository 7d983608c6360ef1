"""Containers that number their arrays by episode, as in `actions_3` or `episode_3/actions`."""

import re

from uniframe_interface.arrays import KeyPath

from ..common import step_names as names
from ._base import OpenRequest
from ._groups import Group

EPISODE_WORD = r"(?:episode|ep|trajectory|traj|demo|rollout|trial)[_-]?"
_NUMBER_FIRST = re.compile(
    rf"(?:(?:data|episodes)/)?(?:{EPISODE_WORD}(?P<number>\d+)[/_.]|(?P<bare>\d+)/)(?P<key>.+)", re.I
)
_NUMBER_LAST = re.compile(rf"(?P<key>.+?)[/_-](?:{EPISODE_WORD}(?P<number>\d+)|(?P<bare>\d+))", re.I)


def split_numbered(request: OpenRequest, group: Group) -> tuple[list[Group], list[KeyPath]] | None:
    """The episodes in numeric order, and the arrays that belong to none. None if the arrays are not numbered so."""
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        episodes: dict[int, Group] = {}
        others = []
        is_named = False
        for path, array in group.arrays.items():
            match = pattern.fullmatch("/".join(path))
            if match is None:
                others.append(path)
                continue
            is_named = is_named or match["number"] is not None
            number = int(match["number"] or match["bare"])
            episode = episodes.setdefault(number, Group(group.file, group.name, metadata={"name": str(number)}))
            key = tuple(match["key"].split("/"))
            episode.arrays[key] = array
            episode.stored_paths[key] = path
            if path in group.faults:
                episode.faults[key] = group.faults[path]
        if any(path[0] in names.ACTION and group.rows_of(path) for path in others):
            continue
        steps = (*names.ACTION, *names.OBSERVATION)
        if not episodes or not (is_named or all(any(key[0] in steps for key in e.arrays) for e in episodes.values())):
            continue
        for episode in episodes.values():
            episode.length = episode.count_steps()
            episode.task = group.task
        lengths = {episode.length for episode in episodes.values()}
        # Numbered arms, cameras or agents have one length, which the arrays that they share have too.
        shared = [path for path in others if group.rows_of(path) in lengths and path != ("columns",)]
        if not is_named and len(lengths) == 1 and ("num_episodes",) not in others:
            if shared or len(episodes) == 1:
                continue
            request.note(
                "arrays that end in a number are read as episodes; if they are of the same steps, as with several "
                "agents, pass leading_axes='steps'"
            )
        return [episodes[number] for number in sorted(episodes)], others
    return None
