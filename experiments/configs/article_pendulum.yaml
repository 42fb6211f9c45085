# The set-up of "Reward Engineering for Classic Control Problems on OpenAI Gym".
# docs/results.md says which of these settings the article states and which are inferred.
algorithm: DQN
env: Pendulum-v1
reward: swing_up
total_episodes: 200
max_episode_steps: 200
stop_when_solved: false
action_bins: 5
gif_episodes: [6, 40, 200]

hidden_sizes: [24, 24]
activation: relu
init: glorot
layer_norm: false
obs_scale: null
reward_scale: null
lr: 0.001
lr_decay_steps: null
gamma: 0.95
error: squared
double: false
dueling: false
n_step: 1
target_sync: 0  # no target network

batch_size: 64
buffer_size: 100_000  # keeps everything
learning_starts: 64
steps_per_block: 1
updates_per_block: 1

hold_steps: 1
epsilon_start: 1.0
epsilon_end: 0.01
epsilon_decay: 0.995
epsilon_delay: 64
