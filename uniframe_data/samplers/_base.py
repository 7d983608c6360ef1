"""The interface that every sampler implements."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np

from uniframe_interface.arrays import Array, Host, Leaves

from ..common import Rows
from ._settings import SAMPLER_SETTINGS, check_assignment, is_built_in
from ._steps import Steps

# What a sampler remembers about one Batch: numbers and arrays. The sampler itself holds only settings.
State: TypeAlias = dict[str, Any]
# For candidate ids: whether each will do, and whether one that does not may do later.
Accept: TypeAlias = Callable[[Rows], tuple[Host, Host]]

_EVERY_SETTING = (*SAMPLER_SETTINGS, "n_step", "gamma", "seed")
_BUILT_IN: dict[str, type["Sampler"]] = {}


class NothingToSample(ValueError):
    pass


@dataclass(slots=True)
class Draw:
    """`ids` have the leading shape of the sample. Where `padding` is true they only repeat another."""

    ids: Rows
    extras: dict[str, Host] = field(default_factory=dict)
    padding: Host | None = None
    # Changes the leaves that were read. Given the steps whose rewards are summed, it returns their new rewards.
    relabel: Callable[[Leaves, Rows], Array] | None = None


class Sampler:
    """Says which steps to read. It holds settings only, so one sampler can serve several buffers.

    A sampler of your own overrides `draw`.
    """

    _added_keys: tuple[str, ...] = ()
    _state_names: tuple[str, ...] = ()
    _is_sequential = False  # Whether a draw depends on the draws before it.
    _draws_single_steps: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if is_built_in(cls):
            _BUILT_IN[cls.__name__] = cls
        elif "draw" in vars(cls) and cls._draw is not Sampler._draw:
            warnings.warn(
                f"{cls.__name__}.draw will not be called, since a built-in sampler draws in its own way; "
                "derive the class from Sampler",
                stacklevel=2,
            )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _EVERY_SETTING and is_built_in(type(self)) and not self._has_setting(name):
            check_assignment(self, name, value, (), {name: "it has no such setting"})
        super().__setattr__(name, value)

    def _has_setting(self, name: str) -> bool:
        return hasattr(self, name) or name in inspect.signature(type(self).__init__).parameters

    def draw(self, ids: range, count: int, rng: np.random.Generator) -> Any:
        """`count` of `ids`, which stand for the steps that are there, oldest first."""
        raise TypeError(f"sample with Sampling(batch, {type(self).__name__}(...)), a Loader or a ReplayBuffer")

    def _draw(self, steps: Steps, state: State, count: int, rng: np.random.Generator) -> Draw:
        there = steps.ids
        ids = np.asarray(self.draw(there, count, rng))
        if ids.dtype.kind not in "iu" or not ids.size or ids.min() < there.start or ids.max() >= there.stop:
            raise IndexError(f"{type(self).__name__}.draw must give integers in {there}, got {ids}")
        return Draw(ids.astype(np.int64))

    def _draw_among(self, steps: Steps, state: State, count: int, rng: np.random.Generator, accept: Accept) -> Draw:
        """As `_draw`, of the steps that `accept` takes."""
        raise TypeError(f"a {type(self).__name__} cannot choose the starts of slices")

    def _has_enough(self, steps: Steps, state: State, count: int) -> bool:
        return len(steps.ids) >= max(1, count)

    def _update(self, steps: Steps, state: State, ids: Rows, errors: Host) -> None:
        raise TypeError(f"a {type(self).__name__} has no priorities; use a PrioritizedSampler")

    def _restore(self, steps: Steps, state: State, saved: State) -> None:
        """Takes over a saved state, which may be another kind of sampler's."""
        state.update({name: saved[name] for name in self._state_names if set(self._state_names) <= set(saved)})

    def _settings(self) -> dict[str, Any]:
        has_settings = type(self).__init__ is not object.__init__
        return {
            name: getattr(self, name) for name in (inspect.signature(type(self)).parameters if has_settings else ())
        }

    def _to_json(self) -> dict[str, Any] | None:
        """None if code would have to be saved."""
        if _BUILT_IN.get(type(self).__name__) is not type(self):
            return None
        settings = {name: v._to_json() if isinstance(v, Sampler) else v for name, v in self._settings().items()}
        if any(callable(v) or (isinstance(getattr(self, name), Sampler) and not v) for name, v in settings.items()):
            return None
        return {"type": type(self).__name__, "settings": settings}

    @staticmethod
    def _from_json(data: Mapping[str, Any]) -> "Sampler":
        settings = {name: Sampler._from_json(v) if isinstance(v, dict) else v for name, v in data["settings"].items()}
        return _BUILT_IN[data["type"]](**settings)

    def __repr__(self) -> str:
        settings = self._settings() if type(self).__name__ in _BUILT_IN else {}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in settings.items())})"


class Wrapper(Sampler):
    """A sampler that builds on the steps that `base` draws."""

    base: Sampler

    @property
    def beta(self) -> float:
        """That of a prioritized `base`, as `alpha` and `eps` are."""
        return self.base.beta  # type: ignore[attr-defined]

    @beta.setter
    def beta(self, value: float) -> None:
        self.beta  # noqa: B018  (Another kind of base has none to set.)
        self.base.beta = value  # type: ignore[attr-defined]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "base" and not (isinstance(value, Sampler) and value._draws_single_steps):
            raise TypeError(f"the base of a {type(self).__name__} is a sampler of single steps, not {value!r}")
        if name in ("alpha", "eps") and hasattr(vars(self).get("base"), name):
            setattr(self.base, name, value)
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name in ("alpha", "beta", "eps") and "base" in vars(self):
            return getattr(self.base, name)
        raise AttributeError(f"a {type(self).__name__} has no attribute {name!r}")

    @property
    def _added_keys(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.base._added_keys

    @property
    def _is_sequential(self) -> bool:  # type: ignore[override]
        return self.base._is_sequential

    def _update(self, steps: Steps, state: State, ids: Rows, errors: Host) -> None:
        self.base._update(steps, state, ids, errors)

    def _restore(self, steps: Steps, state: State, saved: State) -> None:
        self.base._restore(steps, state, saved)


def check_lasting(sampler: Sampler, steps: Steps) -> None:
    if not steps.has_lasting_ids:
        raise TypeError(f"a {type(sampler).__name__} cannot follow a view that moves a buffer's rows; use the buffer")


def all_accepted(steps: Steps, accept: Accept, enough: int | None = None) -> Rows:
    """The steps that `accept` takes, by going through them, or at least `enough` of them."""
    there, found, start, size = steps.ids, [np.zeros(0, np.int64)], steps.ids.start, 1024
    while start < there.stop and (enough is None or sum(map(len, found)) < enough):
        ids = np.arange(start, min(start + size, there.stop))
        found.append(ids[accept(ids)[0]])
        start, size = start + size, min(4 * size, 1 << 20)
    return np.concatenate(found)
