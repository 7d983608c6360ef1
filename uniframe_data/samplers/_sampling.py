"""The public way to sample any Batch."""

from typing import Any

from uniframe_interface.arrays import Tree

from ..batches import Batch
from ._base import Sampler
from ._mixture_reader import new_reader
from ._settings import advice_for, check_assignment
from ._tracing import check_sampling_is_not_traced

_UNUSED = advice_for("seed", "batch")


class Sampling:
    """Draws samples from any Batch, as a replay buffer does from its own steps. It keeps the sampler's state.

    A sample has the Batch's keys, and `index`, which has an id for each step, in numpy. `sampler`, `n_step` and `gamma`
    may be set between samples.

    Args:
        batch: The dataset, view or buffer to draw from.
        sampler: How steps are drawn. By default, they are drawn uniformly.
        seed: The seed for sampling.
        n_step: With it, `reward` is the discounted sum over the k <= n steps that the episode still has. The flags and
            each `next_X` are then those of the last of these steps, and `discount` is `gamma ** k`.
        gamma: The discount of that sum.

    Raises:
        TypeError: If the rows are not dicts.
        ValueError: If a key that a sample adds would hide one of the Batch's.

    Examples:
        >>> steps = ud.from_arrays({"reward": np.ones(1000)})
        >>> ud.Sampling(steps, seed=0, n_step=2, gamma=0.5).sample(2)["reward"].tolist()
        [1.5, 1.5]
    """

    def __init__(
        self,
        batch: Batch,
        sampler: Sampler | None = None,
        seed: int | None = None,
        *,
        n_step: int | None = None,
        gamma: float = 0.99,
    ) -> None:
        if not isinstance(batch, Batch) or not isinstance(sampler, Sampler | None):
            raise TypeError(f"expected a Batch and a Sampler, got {type(batch).__name__} and {sampler!r:.60}")
        self._reader = new_reader(batch, sampler, seed, n_step, gamma)

    def __setattr__(self, name: str, value: Any) -> None:
        check_assignment(self, name, value, (), _UNUSED)
        super().__setattr__(name, value)

    @property
    def sampler(self) -> Any:
        """Another sampler begins anew, with no priorities."""
        return self._reader.sampler

    @sampler.setter
    def sampler(self, sampler: Sampler) -> None:
        self._reader.sampler = sampler

    @property
    def n_step(self) -> int | None:
        return self._reader.n_step

    @n_step.setter
    def n_step(self, n_step: int | None) -> None:
        self._reader.n_step = n_step

    @property
    def gamma(self) -> float:
        return self._reader.gamma

    @gamma.setter
    def gamma(self, gamma: float) -> None:
        self._reader.gamma = gamma

    def can_sample(self, count: int = 1) -> bool:
        """Whether there are `count` steps; or, for slices and episodes, one of them."""
        return self._reader.can_sample(count)

    def sample(self, count: int) -> Tree:
        """`count` steps, slices or episodes, stacked on axis 0."""
        check_sampling_is_not_traced()
        return self._reader.sample(count)

    def update_priorities(self, index: Any, errors: Any) -> None:
        """Sets priorities from errors of any framework: one for each id, or for each slice, as its first id's.

        Steps that have been evicted since are skipped.
        """
        self._reader.update_priorities(index, errors)
