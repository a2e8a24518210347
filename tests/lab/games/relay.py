"""A Gymnasium environment in which two runners each earn a point a step, and which can be told to fail."""

import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces

PASSWORD = "swordfish"
RUNNERS = ("red", "blue")


class Relay(gymnasium.Env):
    action_space = spaces.Dict(dict.fromkeys(RUNNERS, spaces.Box(0, 9, (1,), np.int64)))
    observation_space = spaces.Dict(dict.fromkeys(RUNNERS, spaces.Discrete(99)))

    def reset(self, *, seed=None, options=None):
        self.places, self.seed = dict.fromkeys(RUNNERS, 0), seed
        return dict(self.places), {"hint": seed, "answer": PASSWORD}

    def step(self, action):
        print("A game may print.", flush=True)
        strides = {name: int(stride[0]) for name, stride in action.items()}
        if 9 in strides.values():
            return self.fail()
        self.places = {name: self.places[name] + strides[name] for name in RUNNERS}
        home = {name: place >= 3 for name, place in self.places.items()}
        return dict(self.places), strides, home, False, {"hint": self.seed, "answer": PASSWORD}

    def fail(self):
        if self.seed == 1:
            os._exit(7)
        if self.seed == 2:
            time.sleep(999)
        if self.seed == 3:
            raise KeyError(PASSWORD)
        return dict(self.places), float("nan") if self.seed == 4 else 0, False, False, {}


gymnasium.register("Relay-v0", Relay)
