"""A river ferry that must cross a current and touch its berth gently.

    rl-lightning train ppo examples/ferry.py:crossing --total_steps 100000

Its own reward is sound. `near_berth` is the tempting one: add 20 times that, and the ferry learns
to idle just off the berth, where it is paid for ever.
"""

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

KNOT = 0.514  # in metres a second
SECONDS = 5  # a step
TONNES, DRAG = 300, 12  # the drag is in kilonewtons for each metre a second through the water
BERTH_M, GENTLE_KN = 20, 2  # how far from the berth's middle it may land, and how fast


class Ferry(gym.Env):
    """It sees metres along and off the quay, its speeds and the current in knots, and its fuel."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}
    observation_space = gym.spaces.Box(-np.inf, np.inf, (6,))
    action_space = gym.spaces.Box(-60, 60, (2,))  # thrust along and off the quay, in kilonewtons

    def __init__(self, current_kn=2.0, render_mode=None):
        self.strongest, self.render_mode = current_kn * KNOT, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform([-120, 150], [120, 220])
        self.current = np.array([self.np_random.uniform(-self.strongest, self.strongest), 0])
        self.speed, self.fuel_l, self.wake = np.zeros(2), 800.0, [self.place]
        return self.observe(), {}

    def observe(self):
        knots = np.append(self.speed, self.current[0]) / KNOT
        return np.array([*self.place, *knots, self.fuel_l], np.float32)

    def step(self, thrust):
        distance = np.hypot(*self.place)
        self.speed += SECONDS * (thrust - DRAG * (self.speed - self.current)) / TONNES
        self.place = self.place + SECONDS * self.speed
        self.wake.append(self.place)
        (along, off), knots = self.place, np.hypot(*self.speed) / KNOT
        is_ashore, is_lost = off <= 0, abs(along) > 200 or off > 260
        has_docked = bool(is_ashore and abs(along) < BERTH_M and knots < GENTLE_KN)
        info = {
            "is_success": has_docked,
            "closer_m": distance - np.hypot(along, off),
            "fuel_l": 0.002 * np.hypot(*thrust) ** 1.5,
        }
        if is_ashore:
            info["impact_kn"] = knots
        self.fuel_l -= info["fuel_l"]
        damage = 20 * info.get("impact_kn", 0)
        reward = 300 * has_docked + info["closer_m"] - info["fuel_l"] - damage
        return self.observe(), reward, bool(is_ashore or is_lost), False, info

    def render(self):
        def pixels(along, off):
            return 200 + along, 262 - off

        image = Image.new("RGB", (400, 290), "#bfdcef")
        draw = ImageDraw.Draw(image)
        draw.rectangle([0, 262, 400, 290], "#9c9488")
        draw.rectangle([*pixels(-BERTH_M, 0), *pixels(BERTH_M, -8)], "#2e8b57")
        draw.line([pixels(*place) for place in self.wake], "white", 2)
        x, y = pixels(*self.place)
        draw.rounded_rectangle([x - 5, y - 20, x + 5, y], 4, "#c8442c")
        return np.asarray(image)


def crossing(current_kn=2.0):
    return gym.wrappers.TimeLimit(Ferry(current_kn), 100)


def near_berth(t):
    """Up to 1 a step, for being within some 50 metres of the berth."""
    return (-(t.next_obs[..., :2].norm(dim=-1) / 50).square()).exp()
