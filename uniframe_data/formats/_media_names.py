"""Tells from its name which episode, key and step a picture or video belongs to, and where that is a guess."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from ..common import some_of
from ._media_pattern import NUMBER, Place, step_of

_SENSOR_WORDS = "cam|camera|[a-z]*view|rgb|depth|colou?r|image|img|wrist|overhead|exterior|ego|mask|seg|ir"
_PLACE_WORDS = "hand|head|left|right|top|front|side"  # The names of tasks have these too.
_SENSOR = re.compile(rf"(?<![a-z])({_SENSOR_WORDS})s?(?![a-z])")
_CAMERA = re.compile(rf"(?<![a-z])({_SENSOR_WORDS}|{_PLACE_WORDS})s?(?![a-z])")
_EPISODE = r"(?:episode|ep|demo|traj)[._ -]?"
_JUST_A_FOLDER = ("image", "images", "img", "imgs", "frames", "video", "videos", "data")
_JUST_A_LABEL = ("frame", "step", "img")
_SEPARATORS = "._- "

_DATE_AND_TIME = r"(?:19|20)\d\d[-_.]?\d\d[-_.]?\d\d[T_ -]\d\d[-_:.]?\d\d[-_:.]?\d\d(?:\.\d+|[_,-]\d{3,})?"
_SECONDS_AND_NANOSECONDS = r"[12]\d{9}[_-]\d{1,9}"
_NUMBER_OR_STAMP = re.compile(rf"((?:{_DATE_AND_TIME}|{_SECONDS_AND_NANOSECONDS}|{NUMBER})(?!\d))")
_ENDS_IN_CAMERA = re.compile(r"(cam|camera|view)[._ -]?$", re.IGNORECASE)
_ENDS_IN_EPISODE = re.compile(rf"(?<![a-z]){_EPISODE}$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Part:
    """A piece of a path. Its role is "episode", "key", "step", "any" (it is ignored) or "text" (a separator)."""

    text: str
    role: str


Name = tuple[Part, ...]


def is_camera(name: str) -> bool:
    return _CAMERA.search(name.lower()) is not None


def _is_surely_camera(name: str) -> bool:
    """True of "cam_high" and "top_left", but not of "open_top_drawer"."""
    has_other_words = re.search("[a-z]", _CAMERA.sub("", name.lower())) is not None
    return is_camera(name) and (not has_other_words or _SENSOR.search(name.lower()) is not None)


def _is_surely_episode(name: str) -> bool:
    return re.search(rf"(?<![a-z]){_EPISODE}\d", name.lower()) is not None


def episode_order(episode: tuple[str, ...]) -> list[str | Decimal]:
    """A sort key that puts demo_2 before demo_10, and the time 1700000000.25 before 1700000000.5."""
    name = "/".join(episode)
    number = r"(?<![^/])\d+\.\d+(?![^/])|\d{6,}\.\d+|(?<=\d\d[-_:]\d\d[-_:])\d\d\.\d+|\d+"
    return [Decimal(part) if position % 2 else part for position, part in enumerate(re.split(f"({number})", name))]


def _by_word(name: str) -> Part:
    if name.lower() in _JUST_A_FOLDER:
        return Part(name, "any")
    return Part(name, "key" if is_camera(name) else "episode")


def _episode_and_camera(name: str) -> list[Part] | None:
    """The two halves of a name such as "episode_3_wrist" or "wrist_episode_3"."""
    match = re.fullmatch(rf"(.+?)([._ -]+)({_EPISODE}\d+)", name)
    if match and is_camera(match[1]):
        return [Part(match[1], "key"), Part(match[2], "text"), Part(match[3], "episode")]
    match = re.fullmatch(r"(.*?\d)([._ -]+)([A-Za-z].*)", name)
    if match and is_camera(match[3]) and not is_camera(match[1]):
        return [Part(match[1], "episode"), Part(match[2], "text"), Part(match[3], "key")]
    return None


def _label_parts(text: str) -> list[Part]:
    """What stands before or after a picture's number."""
    label = text.strip(_SEPARATORS)
    if not label or label.lower() in _JUST_A_LABEL:
        return [Part(text, "text")]
    before, _, after = text.partition(label)
    if _is_surely_episode(label):
        parts = _episode_and_camera(label) or [Part(label, "episode")]
    else:
        parts = [Part(label, "key")]
    return [Part(before, "text"), *parts, Part(after, "text")]


def _step_position(stems: Sequence[list[str]]) -> int:
    """Which number counts the steps, of stems that differ only in their numbers. Those are at the odd positions."""

    def likelihood(position: int) -> tuple[bool, bool, int, int, int]:
        values = {stem[position] for stem in stems}
        width = max(map(len, values))
        word = stems[0][position - 1]
        counts_episodes = _ENDS_IN_EPISODE.search(word) is not None
        counts_cameras = width <= 2 and _ENDS_IN_CAMERA.search(word) is not None
        return not counts_episodes, not counts_cameras, len(values), max(width, 2), position

    return max(range(1, len(stems[0]), 2), key=likelihood)


def _picture_stems(paths: Iterable[str]) -> dict[str, list[Part]]:
    """The parts of each picture's name. Those of a folder that are built alike are read alike."""
    alike: dict[tuple[str, ...], dict[str, list[str]]] = defaultdict(dict)
    for path in paths:
        folder, _, name = path.rpartition("/")
        pieces = _NUMBER_OR_STAMP.split(name.rpartition(".")[0])
        alike[(folder, *pieces[::2])][path] = pieces
    found: dict[str, list[Part]] = {}
    for group in alike.values():
        stems = list(group.values())
        if len(stems[0]) == 1:
            found |= {path: [Part(pieces[0], "any")] for path, pieces in group.items()}
            continue
        step = _step_position(stems)
        # A counter beside a time stamp changes with every file, and so names neither an episode nor a key.
        changing = [at for at in range(1, len(stems[0]), 2) if len({stem[at] for stem in stems}) == len(stems)]
        has_two_counters = len(stems) > 2 and len(changing) > 1
        for path, pieces in group.items():
            if has_two_counters:
                roles = ["step" if at in changing else "text" for at in range(len(pieces))]
                found[path] = list(map(Part, pieces, roles))
            else:
                before = _label_parts("".join(pieces[:step]))
                after = _label_parts("".join(pieces[step + 1 :]))
                found[path] = [*before, Part(pieces[step], "step"), *after]
    return found


def _place(name: Name) -> Place:
    episode = tuple(part.text for part in name if part.role == "episode")
    key = ".".join(part.text for part in name if part.role == "key")
    return Place(episode, key, step_of(" ".join(part.text for part in name if part.role == "step")))


def _with_role(name: Name, position: int, role: str) -> Name:
    return (*name[:position], replace(name[position], role=role), *name[position + 1 :])


class NameGuess:
    """One reading of the paths below a folder. `places` says where each file belongs."""

    def __init__(self, paths: Sequence[str], are_videos: bool, episode_groups: str | None) -> None:
        self._is_told = episode_groups is not None
        stems = {} if are_videos else _picture_stems(paths)
        self._names: dict[str, Name] = {}
        for path in paths:
            *folders, file_name = path.split("/")
            stem, dot, suffix = file_name.rpartition(".")
            levels = [part for folder in folders for part in (_by_word(folder), Part("/", "text"))]
            if are_videos:
                levels += _episode_and_camera(stem) or [_by_word(stem)]
            grouped = levels if episode_groups is None else _grouped(levels, episode_groups)
            if grouped is not None:
                self._names[path] = (*grouped, *stems.get(path, ()), Part(dot + suffix, "text"))
        self._task_positions = set() if self._is_told else self._take_tasks_for_episodes()
        self.places = {path: _place(name) for path, name in self._names.items()}
        # Names such as "pick_0001.png" and "place_0001.png" in different episodes are no cameras.
        pairs = {place[:2] for place in self.places.values()}
        self._has_dropped_keys = len(pairs) == len(dict(pairs)) and len({key for _, key in pairs}) > 1
        if self._has_dropped_keys:
            self.places = {path: place._replace(key="") for path, place in self.places.items()}

    def _columns(self) -> dict[int, set[Part]]:
        """The parts that name an episode or a key at each position, where they differ between the files."""
        columns = defaultdict(set)
        for name in self._names.values():
            for position, part in enumerate(name):
                if part.role in ("episode", "key"):
                    columns[position].add(part)
        return {position: parts for position, parts in columns.items() if len(parts) > 1}

    def _repeats(self, position: int) -> bool:
        """Whether there are several episodes without this part, and each has all of its values, as of cameras."""
        values = defaultdict(set)
        for name in self._names.values():
            if position < len(name):
                values[_place(_with_role(name, position, "any")).episode].add(name[position].text)
        first, *others = values.values()
        return bool(others) and len(first) > 1 and all(other == first for other in others)

    def _take_tasks_for_episodes(self) -> set[int]:
        """Phrases such as "open_top_drawer" are more likely tasks than cameras, unless every episode has them."""
        positions = set()
        for position, parts in self._columns().items():
            keys = [part.text for part in parts if part.role == "key"]
            if not keys or not all(map(is_camera, keys)) or any(map(_is_surely_camera, keys)):
                continue
            are_phrases = len(keys) < len(parts) or any(len(re.findall("[A-Za-z]+", key)) > 2 for key in keys)
            if are_phrases and not self._repeats(position):
                positions.add(position)
                for path, name in self._names.items():
                    if position < len(name) and name[position].role == "key":
                        self._names[path] = _with_role(name, position, "episode")
        return positions

    def doubt(self, fits: Callable[[Mapping[str, Place]], bool]) -> str | None:
        """Words for the other readings that are plausible. `fits` tells whether the keys of one are equally long."""
        for position, parts in sorted(self._columns().items(), reverse=True):
            texts = sorted(part.text for part in parts)
            roles = {part.role for part in parts}
            if roles == {"key"}:
                is_sure = any(map(_is_surely_camera, texts)) and all(map(is_camera, texts))
                is_doubtful = not (is_sure or self._is_told or self._has_dropped_keys or self._repeats(position))
            elif roles == {"episode"}:
                may_be_keys = not any(map(_is_surely_episode, texts)) and self._repeats(position)
                is_doubtful = position in self._task_positions or (may_be_keys and not self._is_told)
            else:
                is_doubtful = True
            # Any files can be episodes, but the keys of an episode must be equally long.
            if is_doubtful and ("key" in roles or fits(self._places_with_key_at(position))):
                return self._readings(position, texts, roles)
        return None

    def _places_with_key_at(self, position: int) -> dict[str, Place]:
        names = self._names.items()
        return {path: _place(_with_role(name, position, "key")) for path, name in names if position < len(name)}

    def _readings(self, position: int, texts: list[str], roles: set[str]) -> str:
        sample = next(name for name in self._names.values() if position < len(name) and name[position].text in texts)
        readings = {f"as {role}s": _with_role(sample, position, role) for role in ("episode", "key")}
        steps = [at for at, part in enumerate(sample) if part.role == "step"]
        if steps and all(text.isdecimal() for text in texts) and "/" not in (part.text for part in sample[position:]):
            as_step = _with_role(sample, position, "step")
            readings["as part of the step"] = as_step
            for role in ("episode", "key"):
                readings[f"as steps, and the other number as the {role}"] = _with_role(as_step, steps[0], role)
        choices = [f"pattern={self._template(name)!r} reads them {words}" for words, name in readings.items()]
        guess = "episodes" if self._has_dropped_keys else " and ".join(f"{role}s" for role in sorted(roles))
        return f"the names {some_of(texts, 4)} are ambiguous, and were guessed to be {guess}: {', '.join(choices)}"

    def _template(self, sample: Name) -> str:
        """The pattern that gives the parts of each path the roles that they have in `sample`."""
        template = ""
        for position, part in enumerate(sample):
            texts = {name[position].text for name in self._names.values() if position < len(name)}
            words = {text.rstrip("0123456789") for text in texts}
            if part.role == "step":
                template += re.sub(NUMBER, "{step}", part.text)
            elif part.role in ("any", "text") and len(texts) == 1:
                template += part.text
            elif part.role in ("any", "text"):
                template += ".*" if position == len(sample) - 1 else "*"
            elif part.role == "episode" and len(words) == 1 and words.isdisjoint(texts):
                template += f"{words.pop()}{{episode:d}}"
            else:
                template += f"{{{part.role}}}"
        return template


def _grouped(levels: list[Part], episode_groups: str) -> list[Part] | None:
    """The first levels are the episode and the rest the key. None if they do not match `episode_groups`."""
    patterns = list(filter(None, episode_groups.split("/")))
    positions = [position for position, part in enumerate(levels) if part.role != "text"]
    names = [levels[position].text for position in positions]
    if len(names) < len(patterns) or not all(map(fnmatch.fnmatchcase, names, patterns)):
        return None
    grouped = list(levels)
    for depth, position in enumerate(positions):
        grouped[position] = Part(levels[position].text, "episode" if depth < len(patterns) else "key")
    return grouped
