"""Samplers choose the slots of the replay buffer that go into a batch."""

import numpy as np

from dqn.types import Array, State

PRIORITY_FLOOR = 1e-3  # added to each error, so that every transition can be drawn again
FAN_OUT = 32


class UniformSampler:
    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    @property
    def nbytes(self) -> int:
        return 0

    def written(self, slots: Array) -> None:
        """Uniform sampling keeps nothing for a slot."""

    def update(self, slots: Array, errors: Array) -> None:
        """Uniform sampling takes no notice of errors."""

    def draw(self, size: int, count: int, importance: float) -> tuple[Array, Array | None]:
        """Returns `count` of the first `size` slots, and their importance weights if any."""
        return self._rng.choice(size, count, replace=False), None

    def state_dict(self, size: int) -> State:
        return {"rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]


class PrioritizedSampler(UniformSampler):
    """Proportional prioritized replay (Schaul et al., 2016), stratified, on a wide sum tree.

    A slot is drawn with a probability P in proportion to (|error| + floor) ** exponent (their
    eq. 1). Its weight is P ** -importance, divided by the largest weight in the batch.
    """

    def __init__(self, seed: int, capacity: int, exponent: float) -> None:
        super().__init__(seed)
        self._exponent = exponent
        self._largest = 1.0
        self._levels: list[Array] = []  # the leaves first; each row of a level is a node above
        while not self._levels or capacity > 1:
            capacity = -(-capacity // FAN_OUT)
            self._levels.append(np.zeros((capacity, FAN_OUT)))

    @property
    def priorities(self) -> Array:
        """Each slot's priority, with the exponent applied."""
        return self._levels[0].ravel()

    @property
    def nbytes(self) -> int:
        return sum(level.nbytes for level in self._levels)

    def written(self, slots: Array) -> None:
        self._set(slots, np.full(len(slots), self._largest))

    def update(self, slots: Array, errors: Array) -> None:
        priorities = (np.abs(errors, dtype=np.float64) + PRIORITY_FLOOR) ** self._exponent
        self._largest = float(priorities.max(initial=self._largest))
        self._set(slots, priorities)

    def draw(self, size: int, count: int, importance: float) -> tuple[Array, Array | None]:
        draws = np.arange(count)
        mass = (draws + self._rng.random(count)) / count * self._levels[-1].sum()
        nodes = np.zeros(count, np.int64)
        for level in reversed(self._levels):
            children = level[nodes]
            bounds = children.cumsum(axis=1)
            # Rounding must not carry a draw past the last child that has any mass.
            mass = np.clip(mass, 0, np.nextafter(bounds[:, -1], 0))
            child = (bounds <= mass[:, None]).sum(axis=1)
            mass -= bounds[draws, child] - children[draws, child]
            nodes = nodes * FAN_OUT + child
        weights = self.priorities[nodes] ** -importance
        return nodes, (weights / weights.max()).astype(np.float32)

    def _set(self, slots: Array, values: Array) -> None:
        # Sums are made anew from the children, so no error builds up.
        for level in self._levels:
            level.ravel()[slots] = values
            slots = slots // FAN_OUT
            values = level[slots].sum(axis=1)

    def state_dict(self, size: int) -> State:
        priorities = {"priorities": self.priorities[:size], "largest": self._largest}
        return super().state_dict(size) | priorities

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._largest = state["largest"]
        values = state["priorities"]
        for level in self._levels:
            level.ravel()[: len(values)] = values
            values = level.sum(axis=1)
