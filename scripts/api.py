"""Writes docs/api.md from the docstrings. That page is also the snapshot of the public API."""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTEGRATIONS = ("jax", "gymnasium", "huggingface", "lerobot", "ray", "sb3", "torch")
MODULES = (
    "uniframe_data",
    "uniframe_interface",
    *(f"uniframe_data.integrations.{name}" for name in INTEGRATIONS),
    "uniframe_data.testing",
)
INTRODUCTION = """\
`python scripts/api.py` writes this page from the docstrings. What it lists keeps working in later releases. A module or
a member that it does not list is shared among uniframe's own classes, and may change even if it has no underscore."""
# Members of public classes that other parts of uniframe use, and that programs should not rely on.
INTERNAL = {
    "batches": "read_node",
    "storages": "copy_to_memory count_stored_bytes encoded_pictures equivalent_spec from_parts grow_to origin_of "
    "parts_by_path prepare_append read_uncached scaled_to set_channels_swapped stored_column video_frames",
    "integrations": "depth_factor depth_unit_given",
    "samplers": "read_summed uniform_slices",
    "spaces": "blank_rows check_rows children compact_bounds declared_fields declaring flat_size flat_space_in "
    "flat_space_with flatten_leaf from_json_fields is_within_bounds random_row stacked summary union with_leaves "
    "with_only",
    "backends": "adopt_array capture_settings device_name hand_over is_on_host put_rows receive_sent send_ahead "
    "share_of_batch take_rows unsharded worker_environment",
    "transforms": "apply_on check_inverse_without_space draw_numbers has_followers_in invert_on is_drawing leaf_routes "
    "leaves_read leaves_treated_alone note_mapped_space note_use_in_view output_space_on restricted_on restricted_to "
    "sets_followers_apart sources_of_leaves steps_to_apply stream_after without_followers",
}


def _is_ours(value: Any) -> bool:
    return getattr(value, "__module__", "").startswith("uniframe_")


def _is_internal(name: str, function: Any) -> bool:
    folder = function.__module__.split(".")[1]
    return name.startswith("test_") or name in INTERNAL.get(folder, "").split()


def _call(name: str, function: Any) -> str:
    """Without annotations, whose text differs between versions of Python."""
    listed = inspect.signature(function).parameters.values()
    shown = [
        p.replace(annotation=p.empty) for p in listed if p.name not in ("self", "cls") and not p.name.startswith("_")
    ]
    return f"{name}{inspect.Signature(shown)}"


def _members(kind: type, public: set[type]) -> Iterator[str]:
    """What a public base class has is described there, unless this one has a docstring of its own for it."""
    inherited = {name for base in kind.__mro__[1:] if base in public or not _is_ours(base) for name in vars(base)}
    owners = [base for base in kind.__mro__ if _is_ours(base) and (base is kind or base not in public)]
    for name, member in sorted({n: m for base in owners[::-1] for n, m in vars(base).items() if n[0] != "_"}.items()):
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if not inspect.isfunction(function) or not _is_ours(function) or _is_internal(name, function):
            continue
        if name not in inherited or function.__doc__:
            heading = name if isinstance(member, property) else _call(name, function)
            yield f"- `{heading}` {' '.join((function.__doc__ or '').split())}".strip()


def reference() -> str:
    modules = list(map(importlib.import_module, MODULES))
    public = {value for module in modules for name in module.__all__ if inspect.isclass(value := getattr(module, name))}
    lines = ["# API reference", "", INTRODUCTION]
    for module in modules:
        lines += ["", f"## {module.__name__}"]
        for name in sorted(module.__all__):
            value = getattr(module, name)
            function = value.__init__ if inspect.isclass(value) else value
            is_called = (
                _is_ours(function) and not inspect.isabstract(value) and not _call(name, function).endswith("()")
            )
            bases = [base.__name__ for base in getattr(value, "__mro__", ())[1:] if base in public]
            lines += ["", f"### {name}", ""]
            lines += [f"`{_call(name, function)}`", ""] if is_called or inspect.isfunction(value) else []
            lines += [inspect.cleandoc(value.__doc__ or "") + (f" Derives from `{bases[0]}`." if bases else "")]
            lines += ["", *members] if inspect.isclass(value) and (members := list(_members(value, public))) else []
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference())
