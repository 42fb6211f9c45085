"""The parts of an update that a run would learn in spite of."""

import pytest
import torch
from lightning import Callback
from support import fit, make, scripted, stored

from rl_lightning.algorithms.reinforce import Steps
from rl_lightning.networks import BatchRenorm
from rl_lightning.types import Batch, Rollout, map_tensors


def batch_for(agent, size):
    torch.manual_seed(0)
    obs, next_obs = torch.randn(2, size, agent.obs_size)
    no, ones = torch.zeros(size, dtype=torch.bool), torch.ones(size)
    return Batch(
        obs, agent.act(obs, True).detach(), torch.randn(size), next_obs, no, no, 0.9 * ones, ones
    )


@pytest.mark.parametrize("name", ["DQN", "QRDQN", "TD3"])
def test_each_sample_counts_by_its_importance_weight(name):
    agent = make(name, **{"target_noise": 0} if name == "TD3" else {})
    batch, weight = batch_for(agent, 3), torch.tensor([1, 0.5, 0.1])
    each = [agent.loss(map_tensors(lambda x, i=i: x[i : i + 1], batch))[0] for i in range(3)]
    torch.testing.assert_close(
        agent.loss(batch._replace(weight=weight))[0], (weight * torch.stack(each)).mean()
    )


def test_replay_is_told_the_errors_of_what_it_gave():
    agent = fit(make("DQN", prioritized=True, updates_per_block=1, batch_size=1, total_steps=32))
    (error,), dataset = agent.session.metrics["priority"], agent.session.dataset
    assert dataset.replay.priority[0, dataset.places].item() == pytest.approx(
        abs(error.item()) ** 0.6, rel=1e-3
    )


def test_td3_moves_both_targets_and_clips_their_noise():
    agent = make("TD3", tau=0.25, target_noise=100, target_noise_clip=0.125)
    for online, target in ((agent.actor, agent.actor_target), (agent.q, agent.q_target)):
        torch.nn.init.ones_(next(online.parameters()))
        torch.nn.init.zeros_(next(target.parameters()))
    agent.after_update()
    assert [
        set(next(x.parameters()).flatten().tolist()) for x in (agent.actor_target, agent.q_target)
    ] == [{0.25}] * 2
    agent.q_target.forward = lambda obs, action: (action - agent.actor_target(obs)).T
    noise = agent.next_value(batch_for(agent, 99)).abs()
    assert noise.max() == pytest.approx(0.125, abs=1e-6)


def test_continuous_actions_are_uniform_until_learning_starts():
    agent = make(
        "TD3",
        exploration_noise=0,
        learning_starts=256,
        total_steps=320,
        lr=1e-9,
        hold_steps=1,
        obs_scale=None,
    )
    action = stored(fit(agent)).action
    assert action[:256].std() == pytest.approx(3**-0.5, rel=0.15) and action[256:].std() < 0.05


def test_reinforces_baseline_is_moved_by_its_own_error_alone():
    agent, obs = make("REINFORCE"), torch.randn(5, 4)
    steps = Steps(
        obs, torch.ones(5, dtype=torch.long), torch.arange(5.0), torch.ones(5, dtype=torch.bool)
    )
    (gradient,) = torch.autograd.grad(agent.loss(steps)[0], agent.critic[-1].bias)
    torch.testing.assert_close(gradient[0], (agent.critic(obs)[:, 0] - steps.returns).sum())


def test_the_critics_units_follow_the_returns():
    agent, yes = make("A2C"), torch.ones(2, 1, dtype=torch.bool)
    obs, reward = torch.zeros(2, 1, 3), torch.tensor([[100.0], [300.0]])
    with torch.no_grad():
        agent.prepare(Rollout(obs, torch.zeros(2, 1, 1), reward, obs, yes, ~yes, yes))
    assert [agent.value_scale.mean, agent.value_scale.deviation] == pytest.approx([200, 100])


@pytest.mark.parametrize("name", ["DQN", "A2C", "REINFORCE"])
def test_hooks_see_both_observations_scaled_and_padding_as_ended(name):
    class Look(Callback):
        def on_train_batch_start(self, trainer, agent, block, _):
            seen.extend([block] * (name == "DQN"))

    env = scripted(lambda t, action: {"obs": 8, "terminated": bool(action) and t > 1})
    seen, agent = [], make(name, env=env, obs_scale=[4], num_envs=4, total_steps=32)
    if name != "DQN":
        prepare = agent.prepare
        agent.prepare = lambda rollout: seen.append(rollout) or prepare(rollout)
    fit(agent, Look())
    real = getattr(steps := seen[0], "valid", ...)
    assert set(steps.obs[real].flatten().tolist()) == {0, 2} and (steps.next_obs[real] == 2).all()
    if name == "REINFORCE":
        assert not real.all() and steps.truncated[~real].all()


def test_pqn_on_worked_numbers():
    agent = make("PQN", gamma=0.5, q_lambda=0.5)
    agent.q.forward = lambda obs: torch.cat([obs, 2 * obs], -1)
    obs, ends = torch.arange(1.0, 6).view(5, 1, 1), torch.eye(5, dtype=torch.bool)[..., None]
    action, reward = torch.zeros(5, 1, dtype=torch.long), torch.ones(5, 1)
    steps = agent.prepare(Rollout(obs, action, reward, obs + 1, ends[1], ends[2], None))
    # The next values are 4, 6, 8, 10 and 12. Step 1 terminates, and a time limit cuts step 2.
    assert steps.returns[:, 0].tolist() == [1 + (2 + 0.5) / 2, 1, 1 + 8 / 2, 1 + (5 + 3.5) / 2, 7]
    loss, _ = agent.loss(map_tensors(lambda x: x.flatten(0, 1), steps))
    assert loss.item() == pytest.approx((1.25**2 + 1 + 4 + 1.25**2 + 4) / 10)


def test_crossq_on_worked_numbers():
    class Fixed:
        def squashed_sample(self):
            return torch.tensor([[1.0], [2.0]]), torch.tensor([-1.0, -1.0])

    def critics(obs, action):
        seen.append(len(obs))
        return weight * torch.stack([obs[:, 0] + action[:, 0], obs[:, 0] + 2 * action[:, 0]])

    agent, seen = make("CrossQ", initial_alpha=0.5), []
    weight, obs = torch.ones((), requires_grad=True), torch.tensor([[1.0], [2.0]])
    agent.policy, agent.q.forward = lambda obs: Fixed(), critics
    ones, ended = torch.ones(2), torch.tensor([False, True])
    loss, _ = agent.loss(Batch(obs, 0 * obs, ones, obs + 2, ended, ~ended, ones / 2, ones))
    # The targets are 1 + (3 + 1 + 0.5) / 2 and 1, for Q-values of 1 and 2.
    assert loss.item() == pytest.approx((2.25**2 + 1) / 2) and seen == [4]
    assert torch.autograd.grad(loss, weight)[0].item() == pytest.approx(-2.25 + 2)


def test_batch_renorm_is_batch_norm_at_first_and_then_agrees_with_eval_mode():
    torch.manual_seed(0)
    values, layer = 1 + 2 * torch.randn(50, 3), BatchRenorm(3, rate=0.5, warm_up=2)
    plain = torch.nn.functional.batch_norm(values, None, None, training=True, eps=1e-3)
    for _ in range(2):
        torch.testing.assert_close(layer(values), plain)
    torch.testing.assert_close(layer.running_mean, 0.75 * values.mean(0))
    in_eval = layer.eval()(values)
    torch.testing.assert_close(layer.train()(values), in_eval)
