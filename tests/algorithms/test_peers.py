"""One update's loss against Stable-Baselines3's, on the same weights and batch."""

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch

from rl_lightning import A2C, DQN, PPO, QRDQN, SAC, TD3
from rl_lightning.types import Batch, Rollout

SHAPE = {"net_arch": [64, 64]}
NETWORK = {"hidden_sizes": [64, 64], "activation": "relu", "layer_norm": False}


def copy_weights(theirs, ours):
    for source, target in zip(theirs, ours, strict=True):
        target.data.copy_(source.data)


def filled(cls, env, **settings):
    """Their model, whose replay gives one fixed batch, and that batch in our form."""
    model = cls("MlpPolicy", env, learning_starts=10**6, seed=0, device="cpu", **settings)
    model.learn(300)
    for parameter in model.policy.parameters():  # so that targets differ from online networks
        parameter.data += 0.05 * torch.randn_like(parameter)
    data = model.replay_buffer.sample(200)
    model.replay_buffer.sample = lambda *_, **__: data
    done, ones = data.dones[:, 0].bool(), torch.ones(200)
    action = data.actions if data.actions.is_floating_point() else data.actions[:, 0]
    steps = (data.observations, action, data.rewards[:, 0], data.next_observations)
    return model, Batch(*steps, done, ~done, 0.99 * ones, ones)


def logged(model, name):
    return pytest.approx(model.logger.name_to_value[f"train/{name}"], rel=1e-4, abs=1e-6)


def test_dqn():
    model, batch = filled(sb3.DQN, "CartPole-v1")
    agent = DQN("CartPole-v1", double=False, dueling=False, error="huber", **NETWORK)
    copy_weights(model.policy.parameters(), agent.parameters())
    model.train(1, 200)
    assert batch.terminated.any() and agent.loss(batch)[0].item() == logged(model, "loss")


def test_qrdqn():
    model, batch = filled(contrib.QRDQN, "CartPole-v1", policy_kwargs={"n_quantiles": 32})
    agent = QRDQN("CartPole-v1", double=False, dueling=False, **NETWORK)
    copy_weights(model.policy.parameters(), agent.parameters())
    model.train(1, 200)
    assert agent.loss(batch)[0].item() == logged(model, "loss")


def test_td3():
    model, batch = filled(
        sb3.TD3, "Pendulum-v1", policy_kwargs=SHAPE, policy_delay=1, learning_rate=0.0
    )
    agent = TD3("Pendulum-v1", **NETWORK)
    theirs = (model.critic, model.critic_target, model.actor, model.actor_target)
    copy_weights([p for network in theirs for p in network.parameters()], agent.parameters())
    torch.manual_seed(1)
    model.train(1, 200)
    torch.manual_seed(1)
    assert 2 * agent.loss(batch)[0].item() == logged(model, "critic_loss")  # they sum the twins
    assert agent.actor_loss(batch).item() == logged(model, "actor_loss")


def test_sac():
    model, batch = filled(
        sb3.SAC, "Pendulum-v1", policy_kwargs=SHAPE, ent_coef="auto_0.3", learning_rate=0.0
    )
    agent, actor = SAC("Pendulum-v1", **NETWORK, target_entropy=-1, initial_alpha=0.3), model.actor
    head = map(torch.cat, zip(actor.mu.parameters(), actor.log_std.parameters()))
    copy_weights([*actor.latent_pi.parameters(), *head], agent.actor.parameters())
    copy_weights(model.critic.parameters(), agent.q.parameters())
    copy_weights(model.critic_target.parameters(), agent.q_target.parameters())
    torch.manual_seed(1)
    model.train(1, 200)
    torch.manual_seed(1)
    both, metrics = agent.actor_loss(batch)  # first, as they draw its noise first
    assert agent.loss(batch)[0].item() == logged(model, "critic_loss")
    assert metrics["policy_loss"].item() == logged(model, "actor_loss")
    assert (both - metrics["policy_loss"]).item() == logged(model, "ent_coef_loss")


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("name", ["PPO", "A2C"])
def test_actor_critic_advantages_and_loss(name, env):
    extra = {"batch_size": 100, "n_epochs": 1} if name == "PPO" else {"gae_lambda": 0.95}
    settings = {"n_steps": 100, "learning_rate": 0.0, "ent_coef": 0.01, "device": "cpu", **extra}
    model = getattr(sb3, name)("MlpPolicy", gym.make(env), seed=0, **settings)
    train, model.train = model.train, lambda: None
    model.learn(100)
    policy, data = model.policy, model.rollout_buffer
    agent = {"PPO": PPO, "A2C": A2C}[name](
        env, entropy_weight=0.01, normalize_value=False, gamma=0.99, gae_lambda=0.95
    )
    actor = [policy.mlp_extractor.policy_net, policy.action_net]
    critic = [policy.mlp_extractor.value_net, policy.value_net]
    spread = [policy.log_std] if env == "Pendulum-v1" else []
    theirs = spread + [p for network in actor + critic for p in network.parameters()]
    copy_weights(theirs, agent.parameters())

    obs = torch.tensor(np.concatenate([data.observations, model._last_obs[None]]))
    done = torch.tensor(
        np.concatenate([data.episode_starts[1:], [model._last_episode_starts]])
    ).bool()
    action = torch.tensor(data.actions) if spread else torch.tensor(data.actions[..., 0]).long()
    with torch.no_grad():
        steps = (obs[:-1], action, torch.tensor(data.rewards), obs[1:])
        samples = agent.prepare(Rollout(*steps, done, done & False, done | True))
    np.testing.assert_allclose(samples.advantage, data.advantages, rtol=1e-4, atol=1e-4)

    for parameter in theirs:  # so that the ratios leave the clipping range
        parameter.data += 0.3 * torch.randn_like(parameter)
    copy_weights(theirs, agent.parameters())
    train()
    loss, metrics = agent.loss(type(samples)(*(field.flatten(0, 1) for field in samples)))
    assert metrics["value_loss"].item() == logged(model, "value_loss")
    assert -metrics["entropy"].item() == logged(model, "entropy_loss")
    their_name = "policy_gradient_loss" if name == "PPO" else "policy_loss"
    assert metrics["policy_loss"].item() == logged(model, their_name)
    if name == "PPO":
        assert metrics["clip_fraction"] > 0 and loss.item() == logged(model, "loss")
