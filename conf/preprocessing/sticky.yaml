# The protocol of Machado et al. (2018), as Dopamine uses it.
frame_skip: 4
max_pool: true
grayscale: true
crop: {top: 0, bottom: null, left: 0, right: null}
size: 84
interpolation: area
frame_stack: 4
stack_padding: repeat
noop_min_frames: 0
noop_max_frames: 0
fire_on_life_start: false
sticky_probability: 0.25
full_action_set: false
max_episode_frames: 108_000
life_loss_terminal: false
clip_rewards: ${dqn.is_atari:${env.id}} # elsewhere, the size of a reward is the task
