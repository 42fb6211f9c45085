"""A user's subclass, timed beside DQN to show that subclassing costs no speed."""

import math

from rl_lightning import DQN, EnvLike, main


class MellowDQN(DQN):
    def __init__(self, env: EnvLike, omega: float = 5.0, **kwargs):
        super().__init__(env, **kwargs)
        self.omega = omega

    def next_value(self, batch):
        q = self.q_target(batch.next_obs)
        return ((self.omega * q).logsumexp(-1) - math.log(q.shape[-1])) / self.omega


if __name__ == "__main__":
    main(MellowDQN, env="CartPole-v1")
