"""Small envs as people write them: in their own units, with false bounds and their own rewards."""

import math

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Small(gym.Env):
    """A subclass gives `start`, `move` and `observe`. Its bounds are placeholders."""

    size, dtype = 0, np.float32

    def __init__(self):
        self.observation_space = Box(-1e6, 1e6, (self.size,), self.dtype)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.start(self.np_random)
        return np.array(self.observe(), self.dtype), {}

    def step(self, action):
        reward, terminated = self.move(action, self.np_random)
        self.time += 1
        return np.array(self.observe(), self.dtype), float(reward), bool(terminated), False, {}


class Thermostat(Small):
    """Heat a room for a day, in quarter hours. Kelvin, euros and a Unix time. Dense."""

    size, dtype, action_space = 5, np.float64, Discrete(3)

    def __init__(self):
        self.observation_space = Box(-np.inf, np.inf, (self.size,), self.dtype)

    def start(self, random):
        self.room, self.outside = random.uniform(287, 297), random.uniform(268, 283)
        self.midnight = 1.8e9 + 86_400 * random.integers(90)

    def price(self):
        return 0.45e-3 if 68 <= self.time < 84 else 0.2e-3  # euros a watt-hour

    def observe(self):
        return self.room, self.outside, self.price(), self.time / 4, self.midnight + 900 * self.time

    def move(self, action, random):
        watts = 1_500 * action
        self.room += (watts - 90 * (self.room - self.outside)) / 3_000 + random.normal(0, 0.03)
        return -watts / 4 * self.price() - 0.1 * abs(self.room - 294), False


class Tank(Small):
    """Hold a level against a changing outflow. Millimetres and litres an hour. Dense and large."""

    size, action_space = 4, Box(0, 9_000, (1,))

    def start(self, random):
        self.level, self.wanted = random.uniform(500, 2_500), random.uniform(1_000, 2_000)
        self.valve, self.flow = random.uniform(0.3, 1), 0.0

    def observe(self):
        return 101_325 + 9.81 * self.level, self.wanted, self.flow / 3.6e6, 100 * self.valve

    def move(self, action, random):
        self.flow += 0.3 * (action[0] - self.flow)
        self.valve = min(max(self.valve + random.normal(0, 0.02), 0.3), 1)
        outflow = 130 * self.valve * math.sqrt(self.level)
        self.level = min(max(self.level + (self.flow - outflow) / 50, 0), 3_000)
        return -((self.level - self.wanted) ** 2), False


class Lift(Small):
    """Stop a lift at a floor. Millimetres and kilograms. Sparse: 250 euros, once."""

    size, action_space = 4, Discrete(3)

    def start(self, random):
        self.height, self.floor = 3_000.0 * random.choice(5, 2, replace=False)
        self.speed, self.load = 0.0, random.uniform(800, 1_200)

    def observe(self):
        return self.height, self.floor, self.speed / 1_000, self.load

    def move(self, action, random):
        self.speed = 0.9 * self.speed + 250_000 * (action - 1) / self.load
        self.height += 0.25 * self.speed
        arrived = abs(self.height - self.floor) < 300 and abs(self.speed) < 400
        return 250 * arrived, arrived or not -2_000 < self.height < 14_000


class Dish(Small):
    """Turn a dish to a satellite. Degrees and arc seconds. Sparse: picowatts within the beam."""

    size, action_space = 5, Box(-4, 4, (2,))

    def start(self, random):
        self.aim = random.uniform([170, 30], [190, 50])
        self.satellite = random.uniform([170, 30], [190, 50])

    def observe(self):
        return *self.aim, *3_600 * self.satellite, 11.7e9

    def move(self, action, random):
        self.aim = np.clip(self.aim + action, [160, 20], [200, 60])
        return 3e-12 * (math.dist(self.aim, self.satellite) < 3), False


class Warehouse(Small):
    """Order pallets, which take two days to come. Items and euros. Dense."""

    size, action_space = 4, Discrete(5)

    def start(self, random):
        self.stock, self.coming = random.uniform(0, 4_000), [0, 0]

    def observe(self):
        return self.stock, *self.coming, self.time % 7

    def move(self, action, random):
        self.stock += self.coming.pop(0)
        self.coming.append(600 * action)
        sold = min(self.stock, random.poisson(30 if self.time % 7 > 4 else 12) * 50)
        self.stock -= sold
        return 12 * sold - 7 * 600 * action - 0.4 * self.stock - 900 * (action > 0), False


class Reactor(Small):
    """Keep a reaction hot, but short of running away. Kelvin, mol/L and grams made. Dense."""

    size, action_space = 3, Box(280, 340, (1,))

    def start(self, random):
        self.heat, self.strength = random.uniform(310, 330), random.uniform(0.6e-3, 1e-3)
        self.feed = random.uniform(300, 320)

    def observe(self):
        return self.heat, self.strength, self.feed

    def move(self, action, random):
        reacted = self.strength * min(1, 0.05 * math.exp((self.heat - 330) / 14))
        self.strength += 0.1 * (1e-3 - self.strength) - reacted
        self.heat += 0.05 * (self.feed - self.heat) + 0.1 * (action[0] - self.heat) + 9e4 * reacted
        return 80 * reacted, self.heat > 365


class Barge(Small):
    """Cross a river to a berth. Latitude, longitude and knots. Sparse: 0.002 on arrival."""

    size, dtype, action_space = 4, np.float64, Discrete(4)

    def start(self, random):
        self.place, self.berth = np.array([random.uniform(-60, 60), 0.0]), random.uniform(-60, 60)
        self.current = random.uniform(0, 1.5)

    def observe(self):
        east, north = self.place
        return 51.9 + north / 111e3, 4.4 + east / 69e3, 4.4 + self.berth / 69e3, self.current

    def move(self, action, random):
        self.place += [(12, 0), (-12, 0), (0, 12), (0, -12)][action]
        self.place = np.clip(self.place + (2 * self.current, 0), (-120, 0), (120, 96))
        arrived = self.place[1] == 96 and abs(self.place[0] - self.berth) < 15
        return 0.002 * arrived, arrived


TIME_LIMITS = {Thermostat: 96, Tank: 100, Lift: 100, Dish: 50, Warehouse: 56, Reactor: 100}
for cls, limit in (TIME_LIMITS | {Barge: 100}).items():
    gym.register(f"{cls.__name__}-v0", cls, max_episode_steps=limit)


def minigrid(name):
    """Its picture alone, which declares 0 to 255 and holds 0 to 10."""
    from minigrid.wrappers import ImgObsWrapper

    env = gym.make(f"MiniGrid-{name}-v0")
    return gym.wrappers.FlattenObservation(ImgObsWrapper(env))


for name, limit in {"Empty-5x5": 100, "DoorKey-5x5": 250}.items():
    gym.register(f"{name}-v0", minigrid, max_episode_steps=limit, kwargs={"name": name})
