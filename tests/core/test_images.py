"""Images: telling them from other arrays, and learning from them with all else that there is."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from support import EVERY_ALGORITHM, Sampler, both_ways, fit, gap, resumed
from torch import nn
from users_envs import Lamp

from rl_lightning import DQN, PPO, SAC, load
from rl_lightning.encoders import Encoder, convolutions
from rl_lightning.envs.images import find
from rl_lightning.types import UsageError


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


def on_lamp(name, env_kwargs=None, **changes):
    cls, _, settings = EVERY_ALGORITHM[name]
    own = {k: x for k, x in settings.items() if k not in ("reward", "action_bins")}
    kind = {"continuous": name in ("SAC", "TD3", "CrossQ")} | (env_kwargs or {})
    steps = 20 if name == "REINFORCE" else 96
    own |= {"total_steps": steps, "max_episode_steps": 9, "env_kwargs": kind}
    return cls(Lamp, **own | changes)


def showing(space, cls=DQN, **settings):
    return cls(lambda: Sampler(space, Discrete(2)), max_episode_steps=9, **settings)


@pytest.mark.parametrize(
    ("shape", "seen"),
    [
        ((84, 84), (1, 84, 84)),
        ((4, 84, 84), (4, 84, 84)),
        ((210, 160, 3), (3, 210, 160)),
        ((10, 10, 4), (4, 10, 10)),
        ((8, 8, 20), (20, 8, 8)),
        ((12, 64, 64), (12, 64, 64)),
        ((4, 48, 64, 3), (12, 48, 64)),
        ((2, 3, 9, 11), (6, 9, 11)),
        ((7, 7, 3), None),
        ((4, 128), None),
        ((128,), None),
    ],
)
def test_what_is_an_image(shape, seen):
    assert [x.shape for x in find(pixels(*shape), "auto")] == ([seen] if seen else [])


def test_the_user_can_say():
    assert not find(Box(0, 1, (3, 16, 16)), "auto") and find(Box(0, 1, (3, 16, 16)), True)
    assert not find(pixels(16, 16), False)
    both = Dict(map=pixels(9, 9, 9), table=pixels(9, 9))
    (image,) = find(both, {"map": "channels_last", "table": False})
    assert image.colours_last and image.start == 0


@pytest.mark.parametrize(
    ("space", "settings", "words"),
    [
        (pixels(9, 9, 9), {}, r"\(9, 9, 9\).*first or last. Set images"),
        (Dict(map=pixels(9, 10, 11)), {}, "observation map has shape"),
        (Dict(map=pixels(9, 9)), {"images": {"mop": True}}, "'mop'.*keys: map"),
        (pixels(9), {"images": True}, "no Box with two to four axes"),
        (pixels(9, 9), {"images": "hwc"}, "images must be"),
        (Box(0, 1, (9, 9)), {"encoder": nn.Flatten()}, "encoder is for images"),
        (pixels(9, 9), {"encoder": nn.Conv2d(3, 4, 3)}, r"can't take images of shape \[2, 1, 9, 9"),
    ],
)
def test_refusals(space, settings, words):
    with pytest.raises(UsageError, match=words):
        showing(space, **settings)


@pytest.mark.parametrize("own", [None, nn.Identity()])
@pytest.mark.parametrize("shape", [(2, 9, 11, 3), (2, 3, 9, 11)])
def test_an_encoder_is_given_each_pixel_in_its_place(shape, own):
    picture, seen = torch.rand(shape), []
    encoder = Encoder(find(pixels(*shape), "auto"), picture.numel(), own, False)
    encoder.networks[0].register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    encoder(picture.view(1, -1))
    by_frame = picture.movedim(-1, 1) if shape[-1] == 3 else picture
    assert torch.equal(seen[0][0], by_frame.flatten(0, 1))


@pytest.mark.parametrize("sides", [(8, 8), (13, 17), (63, 65), (8, 201), (210, 160)])
def test_no_pixel_is_left_unseen(sides):
    network, picture = convolutions((1, *sides)), torch.ones(1, 1, *sides, requires_grad=True)
    for weight in network.parameters():
        nn.init.constant_(weight, 0.1)
    (features := network(picture)).sum().backward()
    assert picture.grad.min() > 0 and max(features.shape[2:]) <= 10


def test_atari_gets_the_usual_network():
    sizes = [tuple(x.weight.shape) for x in convolutions((4, 84, 84))[::2]]
    assert sizes == [(32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3)]


@pytest.mark.parametrize("seeds", [1, 2])
@pytest.mark.parametrize("name", EVERY_ALGORITHM)
def test_every_algorithm_resumes_and_exports(name, seeds):
    def build():
        return on_lamp(name, seeds=seeds)

    agent = fit(build())
    assert any(isinstance(part, nn.Conv2d) for part in agent.modules())
    assert gap(agent, resumed(build)) == 0
    one, picture = agent.member(seeds - 1), Lamp().reset(seed=0)[0]
    if seeds == 2:
        assert np.allclose(one.export()(torch.from_numpy(picture)), one.predict(picture))


@pytest.mark.parametrize("name", ["DQN", "PPO", "SAC"])
def test_compiled_means_the_same(name):
    agent = both_ways(lambda **own: on_lamp(name, total_steps=64, lr=1e-4, **own))
    assert not agent.session.engine.refused


@pytest.mark.parametrize(
    ("name", "shape", "axis"),
    [("DQN", (12, 10, 3), 1), ("PPO", (16, 20), 1), ("PQN", (2, 9, 9), 2)],
)
def test_it_learns_from_pictures(name, shape, axis):
    kind = {"shape": shape, "width_axis": axis}
    agent = fit(on_lamp(name, kind, total_steps=1_280, gamma=0.1, lr=3e-3))
    assert agent.score(20).mean() > 4.7


def test_a_power_of_two_in_brightness_changes_nothing():
    dim, bright = (fit(on_lamp("PPO", {"unit": unit})) for unit in (1, 4))
    assert gap(dim, bright, learnt_only=True) == 0


def test_actor_and_critic_share_one_pass():
    agent, calls = on_lamp("PPO", total_steps=32, epochs=1, minibatches=1), []
    agent.critic[0].networks[0].register_forward_hook(
        lambda *_: calls.append(torch.is_grad_enabled())
    )
    fit(agent)
    assert agent.actor.network[0] is agent.critic[0] and sum(calls) == 1


def test_an_image_beside_numbers_in_their_own_units():
    space = Dict(a=Box(1e3, 2e3, (2,)), camera=pixels(9, 9, 3), z=Discrete(3))
    agent = fit(showing(space, total_steps=256, learning_starts=224, eval_every=0, seeds=2))
    flat = torch.tensor(np.array([gym.spaces.flatten(space, space.sample()) for _ in range(300)]))
    scaled = agent.member(1).obs_scaling(flat.float())
    for part in (scaled[:, :2], scaled[:, 2:-3]):
        assert abs(part.mean()) < 0.25 and abs(part.std() - 1) < 0.2
    assert torch.equal(scaled[:, -3:], flat[:, -3:].float())


@pytest.mark.parametrize("seeds", [1, 2])
def test_a_frozen_encoder_stays_as_it_is_and_sees_pixels_from_0_to_1(seeds):
    frozen = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).requires_grad_(False)
    agent = fit(on_lamp("DQN", encoder=frozen, seeds=seeds))
    assert gap_of(agent.member(0).q[0].networks[0], frozen) == 0
    assert agent.member(0).obs_scaling(torch.full((1, 360), 51)).allclose(torch.tensor(0.2))
    agent.trainer.save_checkpoint("it.ckpt")
    with pytest.raises(UsageError, match="pass it again as encoder="):
        load("it.ckpt")
    assert gap(agent, load("it.ckpt", encoder=frozen)) == 0


def gap_of(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return max((a - b).abs().max() for a, b in pairs)


def test_a_network_of_the_users_is_given_flat_observations():
    agent = on_lamp("DQN", network=nn.Linear)
    assert agent.q.in_features == 360


def test_large_images_have_defaults_of_their_own():
    large = pixels(64, 64)
    assert (showing(large).batch_size, showing(pixels(16, 16)).batch_size) == (32, 128)
    assert showing(large, images=False).batch_size == 128
    assert showing(large, batch_size=128).batch_size == 128  # though it is the usual default

    class Mine(PPO):
        def __init__(self, env, **kwargs):
            super().__init__(env, epochs=10, num_envs=1, rollout_steps=8, **kwargs)

    agent = fit(showing(large, Mine, total_steps=8, eval_every=0))
    agent.trainer.save_checkpoint("it.ckpt")
    for own in (agent, Mine.load_from_checkpoint("it.ckpt")):
        assert (own.epochs, own.minibatches, own.lr) == (10, 4, 2.5e-4)


def test_a_critic_sends_no_gradient_to_the_pixels():
    agent = on_lamp("SAC")
    obs, action = torch.rand(2, 360, requires_grad=True), torch.rand(2, 1, requires_grad=True)
    agent.q(obs, action).sum().backward()
    assert isinstance(agent, SAC) and not obs.grad.any() and action.grad.all()


def test_a_subclass_may_have_an_encoder_of_its_own():
    class Mine(DQN):
        def __init__(self, env, encoder="wide", **kwargs):
            super().__init__(env, **kwargs)
            self.width = len(encoder)

        def build_networks(self):
            super().build_networks()
            self.encoder = nn.Linear(4, self.width)

    agent = fit(Mine("CartPole-v1", "narrow", total_steps=32, eval_every=0))
    agent.trainer.save_checkpoint("it.ckpt")
    assert Mine.load_from_checkpoint("it.ckpt").encoder.out_features == 6


def test_a_run_that_began_before_images_were_found_goes_on_without_their_defaults():
    def build(**settings):
        return showing(pixels(64, 64), hidden_sizes=[4], buffer_size=99, eval_every=0, **settings)

    fit(build(images=False, activation="relu", total_steps=32)).trainer.save_checkpoint("old.ckpt")
    contents = torch.load("old.ckpt")
    contents["rl_lightning"]["defaults"] |= {"images": False, "activation": "relu"}  # format 1's
    torch.save(contents, "old.ckpt")
    agent = fit(build(total_steps=64), resume="old.ckpt")
    assert (agent.pictures, agent.lr, agent.env_steps) == ((), 1e-3, 64)
