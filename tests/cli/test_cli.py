import json
import logging
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import yaml
from support import MellowDQN, gap
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tqdm import tqdm

from rl_lightning import DQN, REINFORCE, files, load, main, recipes
from rl_lightning.cli import console
from rl_lightning.cli.commands import run
from rl_lightning.core import formats

ROOT = Path(__file__).parents[2]
SCRIPTS = sorted(path for path in ROOT.glob("experiments/*.py") if path.stem != "reward_study")
QUICK = "--media false --stop_when_solved false --hidden_sizes [8]"
QUICK += " --steps_per_block 25 --updates_per_block 2"
RUN = Path("lightning_logs/dqn_CartPole-v1/version_0")


def train(flags, quick=QUICK):
    run(f"train dqn CartPole-v1 {quick} {flags}".split())


def printed(capsys, *flags, cls=DQN, **defaults):
    main(cls, argv=[*flags, "--print_config"], **{"env": "CartPole-v1"} | defaults)
    return yaml.safe_load(capsys.readouterr().out)


def refusal(capsys, words):
    with pytest.raises(SystemExit) as caught:
        run(words)
    (line,) = capsys.readouterr().err.splitlines()
    assert caught.value.code == 2
    return line


def test_a_run_folder_holds_everything_and_its_config_repeats_it(capsys):
    train("--total_steps 600 --seeds 2 --eval_every 300")
    assert str(RUN) in capsys.readouterr().out
    summary = json.loads((RUN / "summary.json").read_text())
    assert summary.keys() == {
        *("env_steps", "episodes", "train_seconds", "solved_at", "eval_return", "last_return")
    }
    assert summary["last_return"] == load(RUN / "checkpoints/last.ckpt").score().mean(1).tolist()
    assert (summary["env_steps"], summary["solved_at"]) == (600, [None, None])
    assert summary["eval_return"] == load(RUN / "checkpoints/best.ckpt").score().mean(1).tolist()
    episodes = (RUN / "episodes.csv").read_text()
    assert episodes.startswith("seed,episode,env_steps,length,return,shaped_return,steps_balanced")
    assert yaml.safe_load((RUN / "config.yaml").read_text())["compile"] is False
    train(f"--config {RUN}/config.yaml", quick="")
    assert RUN.with_name("version_1").joinpath("episodes.csv").read_text() == episodes


def test_with_no_evaluation_and_no_stopping_nothing_is_screened(capsys):
    flags = [*QUICK.split(), "--eval_every=0", "--total_steps=1100"]
    assert not main(DQN, env="CartPole-v1", argv=flags).session.evaluators[0].envs
    assert "Trained for 1,100 steps" in capsys.readouterr().out


def test_a_larger_budget_extends_a_run_exactly():
    train("--total_steps 1000")
    train(f"--resume {RUN} --total_steps 2000", quick="")
    train("--total_steps 2000")
    straight = RUN.with_name("version_1")
    agents = [load(folder / "checkpoints/last.ckpt") for folder in (RUN, straight)]
    assert gap(*agents) == 0 and agents[0].epsilon == agents[1].epsilon
    assert (RUN / "episodes.csv").read_text() == (straight / "episodes.csv").read_text()
    curves = [EventAccumulator(str(f)).Reload().Scalars("episode/return") for f in (RUN, straight)]
    assert [(p.step, p.value) for p in curves[0]] == [(p.step, p.value) for p in curves[1]]


def test_a_solved_run_stays_stopped_until_it_is_given_a_new_budget():
    def steps():
        return json.loads((RUN / "summary.json").read_text())["env_steps"]

    train("--stop_when_solved true --threshold 5 --eval_every 100")
    train(f"--resume {RUN}", quick="")
    assert steps() == 100
    train(f"--resume {RUN} --total_steps 300", quick="")
    assert steps() == 300


def test_resuming_refuses_a_changed_setting_and_a_missing_reward_file(capsys):
    Path("mine.py").write_text("def bonus(t): return t.reward\n")
    train("--total_steps 100 --reward mine.py:bonus")
    capsys.readouterr()
    config, resume = (
        (RUN / "config.yaml").read_text(),
        f"train dqn CartPole-v1 --resume {RUN}".split(),
    )
    assert "gamma was" in refusal(capsys, [*resume, "--gamma", "0.5"])
    assert (RUN / "config.yaml").read_text() == config
    Path("mine.py").unlink()
    assert "there is no file" in refusal(capsys, resume)
    run(["evaluate", str(RUN / "checkpoints/best.ckpt"), "--episodes", "3"])
    assert "over 3 episodes" in capsys.readouterr().out


def test_runs_that_start_together_get_their_own_folders():
    with ThreadPoolExecutor(8) as pool:
        made = set(pool.map(lambda _: files.new_version("logs", "run").name, range(32)))
    assert made == {f"version_{i}" for i in range(32)}


def test_flags_beat_the_recipe_and_a_config_replaces_it(capsys):
    recipe = recipes.Recipe(DQN, "CartPole-v1", {"lr": 0.5, "gamma": 0.5, "total_steps": 7})
    settings = printed(capsys, "--lr", "1e-2", "--total_episodes=3", recipe=recipe)
    assert [settings[k] for k in ("lr", "gamma", "total_steps")] == [0.01, 0.5, None]
    Path("c.yaml").write_text("lr: 0.25")
    settings = printed(capsys, "--config", "c.yaml", "--trainer.max_steps", "5", recipe=recipe)
    assert [settings[k] for k in ("lr", "gamma", "trainer")] == [0.25, 0.99, {"max_steps": 5}]


def test_values_may_be_negative(capsys):
    settings = printed(capsys, "--threshold", "-1e2", "--reward", "-env")
    assert (settings["threshold"], settings["reward"]) == (-100, "-env")


def test_a_subclass_gets_its_flags_and_may_fix_its_parents(capsys):
    class Plain(DQN):
        def __init__(self, env, **kwargs):
            super().__init__(env, double=False, **kwargs)

    assert printed(capsys, "--omega", "2", cls=MellowDQN)["omega"] == 2
    assert "double" not in printed(capsys, cls=Plain)

    class Closed(DQN):
        def __init__(self, env, steps=32):
            super().__init__(env, total_steps=steps)

    main(Closed, env="CartPole-v1", media=False, argv=[])
    (folder,) = Path("lightning_logs").glob("*/version_0")
    assert main(Closed, argv=["--resume", str(folder)]).env_steps == 32
    assert Closed.load_from_checkpoint(folder / "checkpoints/best.ckpt").total_steps == 32


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_as_people_save_it(encoding, capsys):
    text = "# é\r\nlr: 1e-3  # é\r\ntotal_steps: 1e5\r\nbuffer_size: 100_000\r\nseed: 010\r\n"
    Path("mes réglages.yaml").write_bytes(f"{text}obs_scale: [1e0, '2', 3, 4]".encode(encoding))
    settings = printed(capsys, "--config", "mes réglages.yaml")
    names = ("lr", "total_steps", "buffer_size", "seed", "obs_scale")
    assert [settings[name] for name in names] == [0.001, 100_000, 100_000, 10, [1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("flags", "config", "named"),
    [
        ("--totl_steps 5", "", "Did you mean '--total_steps'"),
        ("--lr", "", "--lr needs a value"),
        ("--lr fast", "", "lr must be"),
        ("--accelerator tpu", "", "accelerator must be"),
        ("--trainer.max_step 5", "", "Did you mean 'max_steps'"),
        ("--trainer.devices 2", "", "devices"),
        ("--trainer.precision 64", "", "precision"),
        ("--trainer.accumulate_grad_batches 2", "", "accumulate_grad_batches"),
        ("--buffer_size 1e12", "", "GiB"),
        ("--resume nowhere", "", "no run folder"),
        ("--config absent.yaml", "", "absent.yaml"),
        ("--config c.yaml", "gama: 0.9", "Did you mean 'gamma'"),
        ("--config c.yaml", "lr: 1\nlr: 2", "line 2: lr is set twice"),
        ("--config c.yaml", "lr: [1", "c.yaml, line 1"),
        ("--config c.yaml", "total_steps: 100,000", "total_steps must be"),
        ("--config c.yaml", "algorithm: PPO", "for the algorithm PPO"),
    ],
)
def test_bad_settings_are_refused_in_one_line_before_anything_is_written(
    flags, config, named, capsys
):
    Path("c.yaml").write_text(config)
    assert named in refusal(capsys, f"train dqn CartPole-v1 {flags}".split())
    assert not Path("lightning_logs").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_asking_for_a_gpu_that_isnt_there(capsys):
    assert "--accelerator cpu" in refusal(
        capsys, ["train", "dqn", "CartPole-v1", "--accelerator", "gpu"]
    )


def test_evaluate_and_record_take_the_users_env_and_algorithm(capsys):
    Path("mine.py").write_text(
        "import gymnasium as gym\nfrom rl_lightning import DQN\nclass Mine(DQN): pass\n"
        "def make_env(): return gym.make('CartPole-v1')\n"
    )
    run(f"train mine.py:Mine mine.py:make_env {QUICK} --total_steps 32".split())
    capsys.readouterr()
    best = "lightning_logs/mine_make_env/version_0/checkpoints/best.ckpt"
    assert "--algorithm" in refusal(capsys, ["evaluate", best])
    assert "--env" in refusal(capsys, ["record", best, "--algorithm", "mine.py:Mine"])
    run(f"record {best} --algorithm mine.py:Mine --env mine.py:make_env --log_dir out".split())
    assert len(list(Path("out/record/version_0/media").glob("*.gif"))) == 4


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda p: p.stem)
def test_each_experiment_runs_with_the_recipe_that_train_uses(script, monkeypatch, capsys):
    if "lander" in script.name:
        pytest.importorskip("Box2D")
    flags = ["--total_steps", "200", "--max_episode_steps", "20", "--media", "false"]
    monkeypatch.setattr(sys, "argv", [str(script), *flags])
    runpy.run_path(str(script), run_name="__main__")
    written = Path("lightning_logs", script.stem, "version_0/config.yaml").read_text()
    capsys.readouterr()
    settings = yaml.safe_load(written)
    flags += ["--reward", settings["reward"], "--print_config"]
    run(["train", settings["algorithm"], settings["env"], *flags])
    assert yaml.safe_load(capsys.readouterr().out) == settings


@pytest.mark.parametrize(
    ("task", "episodes"), [("cartpole", 50), ("mountain_car", 60), ("pendulum", 200)]
)
def test_the_articles_configs_owe_nothing_to_the_recipes(task, episodes, capsys):
    flags = ("--config", str(ROOT / f"experiments/configs/article_{task}.yaml"))
    settings = printed(capsys, *flags, recipe=recipes.DQN_PENDULUM)
    assert settings == printed(capsys, *flags)
    assert (settings["total_episodes"], settings["stop_when_solved"]) == (episodes, False)


@pytest.mark.parametrize("task", ["cartpole", "mountain_car", "pendulum"])
def test_the_articles_configs_owe_nothing_to_defaults_that_were_retuned(task, capsys):
    stated = yaml.safe_load((ROOT / f"experiments/configs/article_{task}.yaml").read_text())
    retuned = printed(capsys).keys() & {*formats.RETUNED, *formats.ADDED}
    idle = {"obs_centre", "tau", "epsilon_steps", "action_mask", "env_copies", "images"}
    assert retuned - stated.keys() == idle | {"eval_every"}  # which a study sets for itself


def test_top_level_help_imports_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "rl_lightning", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "compare" in result.stdout and "torch" not in result.stderr


def test_train_learns_from_the_envs_reward_and_first_says_what_it_uses(capsys):
    train("--total_steps 50")
    train("--total_steps 50 --reward 2*env --config /dev/null")
    main(DQN, recipe=recipes.DQN_CARTPOLE, argv=f"{QUICK} --total_steps 50".split())
    assert capsys.readouterr().out.splitlines()[::2] == [
        "DQN on CartPole-v1, with the recipe DQN_CARTPOLE. Reward: env.",
        "DQN on CartPole-v1, with no recipe, but /dev/null. Reward: 2*env.",
        "DQN on CartPole-v1, with the recipe DQN_CARTPOLE. Reward: env + pole_potential.",
    ]


@pytest.mark.parametrize("name", sorted(recipes.NAMED.keys() - {"PPO_LUNAR_LANDER", "DQN_PONG"}))
@pytest.mark.parametrize(
    "changes",
    [
        *({"num_envs": n} for n in (1, 3, 16, 100)),
        *({"total_steps": n} for n in (300, 10**6)),
        {"total_episodes": 5_000},
        {"lr_decay_steps": None, "obs_scale": None},
    ],
    ids=str,
)
def test_a_recipe_gives_way_to_a_flag(name, changes, capsys):
    recipe = recipes.NAMED[name]
    plain, agent = recipe.agent(), recipe.agent(**changes)
    flags = [f"--{key}={value}" for key, value in changes.items()]
    settings = printed(
        capsys, *flags, "--compile=false", cls=recipe.algorithm, recipe=recipe, env=recipe.env
    )
    assert settings["lr_decay_steps"] == agent.lr_decay_steps
    assert getattr(agent, "learning_starts", 0) <= agent.fit_workload().most_steps / 2
    samples = [a.updates_per_step * a.update_size for a in (agent, plain)]
    assert samples[0] == pytest.approx(samples[1], rel=0.05)
    assert agent.update_size <= 2 * plain.update_size or recipe.algorithm is REINFORCE
    if "obs_scale" in changes:
        assert not agent.obs_scaling.centre.any()


def test_what_a_recipe_tuned_for_its_own_reward_goes_with_that(capsys):
    run(["train", "dqn", "CartPole-v1", "--print_config"])
    assert yaml.safe_load(capsys.readouterr().out)["epsilon_steps"] == 3_000
    assert printed(capsys, recipe=recipes.DQN_CARTPOLE)["epsilon_steps"] == 500


def test_a_warning_is_not_written_onto_the_progress_bar(capsys):
    with console.tidy(), tqdm(total=1):
        logging.getLogger("rl_lightning.any").warning("Mind this.")
    assert "Mind this." in capsys.readouterr().err.splitlines()
