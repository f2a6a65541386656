"""A shop's stock over 60 days, whose costs are in the hundreds. Use as `inventory:Inventory-v0`."""

import gymnasium
import numpy as np

DAYS, SHELF, CRATE = 60, 1_000.0, 25.0
DELIVERY_FEE, LOST_SALE = 20.0, 8.0  # buying an item costs 1, and so does keeping it for a night


class Inventory(gymnasium.Env):
    """An action orders so many crates, which arrive the next day. A reward is a day's cost."""

    action_space = gymnasium.spaces.Discrete(9)
    observation_space = gymnasium.spaces.Box(0, SHELF, (3,), np.float32)

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.stock, self.on_order = 0, float(self.np_random.integers(50, 300)), 100.0
        return np.float32([self.stock, self.on_order, 100]), {}

    def step(self, action):
        available = min(SHELF, self.stock + self.on_order)
        demand = min(max(round(self.np_random.normal(100, 30)), 0), 300)
        sold = min(available, demand)
        self.day, self.stock, self.on_order = self.day + 1, available - sold, CRATE * int(action)
        cost = (
            self.on_order + DELIVERY_FEE * bool(action) + self.stock + LOST_SALE * (demand - sold)
        )
        observation = np.float32([self.stock, self.on_order, demand])
        return observation, -cost * self.unit, False, self.day == DAYS, {}


gymnasium.register("Inventory-v0", Inventory)
