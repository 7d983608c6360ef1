"""Trees of arrays (nested dicts and tuples), and the paths that name their parts."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

Array: TypeAlias = Any
Tree: TypeAlias = Any
KeyPath: TypeAlias = tuple[str, ...]
Pattern: TypeAlias = str | tuple[str, ...]
Leaves: TypeAlias = dict[KeyPath, Array]


def as_dict(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    """Any mapping as a dict. A TensorDict needs this: iterating over it gives its rows, and it has no truth value."""
    return mapping if type(mapping) is dict else {name: mapping[name] for name in mapping.keys()}


def map_tree(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Applies `function` to each leaf of `tree`, and to the same leaf of `others`."""
    if isinstance(tree, Mapping):
        children = as_dict(tree).items()
        return {name: map_tree(function, child, *(other[name] for other in others)) for name, child in children}
    if isinstance(tree, tuple):
        return tuple(map_tree(function, *parts) for parts in zip(tree, *others, strict=True))
    return function(tree, *others)


def tree_leaves(tree: Tree) -> list[Any]:
    found: list[Any] = []
    map_tree(found.append, tree)
    return found


def path_text(path: KeyPath) -> str:
    """A path as users write it: `obs/cam`."""
    return "/".join(path)


def describe_key(path: KeyPath) -> str:
    """The subject of an error message about `path`."""
    return f"key {path_text(path)!r}" if path else "the value"


def is_under(path: KeyPath, ancestor: KeyPath) -> bool:
    """Whether `path` is `ancestor` or lies below it."""
    return path[: len(ancestor)] == ancestor


def find_nodes(leaves: Iterable[KeyPath], pattern: Pattern) -> list[KeyPath]:
    """The outermost leaves or subtrees that `pattern` names; possibly none."""
    leaves = list(leaves)
    names = pattern if isinstance(pattern, tuple) else (pattern,)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"a path is a string or a tuple of strings, not {pattern!r}")
    literal = pattern if isinstance(pattern, tuple) else tuple(pattern.split("/"))
    if any(is_under(leaf, literal) for leaf in leaves):
        return [literal]
    # A tuple keeps its level boundaries, so that it tells ("a/b",) from ("a", "b").
    separator = "\0" if isinstance(pattern, tuple) else "/"
    glob = re.compile(".*".join(map(re.escape, separator.join(literal).split("*"))), re.DOTALL)
    found: dict[KeyPath, None] = {}
    for leaf in leaves:
        nodes = (leaf[:depth] for depth in range(1, len(leaf) + 1))
        outermost = next((node for node in nodes if glob.fullmatch(separator.join(node))), None)
        if outermost:
            found[outermost] = None
    return list(found)


def match_nodes(leaves: Iterable[KeyPath], pattern: Pattern) -> list[KeyPath]:
    """Like `find_nodes`, but no match is a KeyError."""
    leaves = list(leaves)
    found = find_nodes(leaves, pattern)
    if found:
        return found
    known = [path_text(leaf) for leaf in leaves]
    close = difflib.get_close_matches(pattern if isinstance(pattern, str) else path_text(pattern), known, 1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    raise KeyError(f"no key matches {pattern!r}{hint}; the keys are {known}")


def pattern_list(leaves: Iterable[KeyPath], patterns: Pattern | Iterable[Pattern]) -> list[Pattern]:
    """A tuple of strings is one path if there is such a path, and else several."""
    if isinstance(patterns, str):
        return [patterns]
    if not isinstance(patterns, tuple) or not patterns:
        return list(patterns)
    is_path = all(isinstance(name, str) for name in patterns) and find_nodes(leaves, patterns)
    return [patterns] if is_path else list(patterns)


def match_leaves(leaves: Iterable[KeyPath], patterns: Pattern | Iterable[Pattern] | None) -> list[KeyPath]:
    """The leaves under one pattern or several, in their own order. None means all."""
    leaves = list(leaves)
    if patterns is None:
        return leaves
    nodes = [node for pattern in pattern_list(leaves, patterns) for node in match_nodes(leaves, pattern)]
    return [leaf for leaf in leaves if any(is_under(leaf, node) for node in nodes)]
