# The protocol of Machado et al. (2018), as Dopamine uses it.
frame_skip: 4 # frames in a step
max_pool: true # over the last two raw frames of a step
grayscale: true # the emulator's luminance
crop: {top: 0, bottom: null, left: 0, right: null} # screen pixels; bottom and right are excluded
size: 84 # pixels on each side
interpolation: area # area, bilinear, nearest or cubic
frame_stack: 4 # frames in an observation
stack_padding: repeat # at a game's start: repeat the first frame, or zeros
noop_min_frames: 0
noop_max_frames: 0
fire_on_life_start: false
sticky_probability: 0.25 # in each frame
full_action_set: false
max_episode_frames: 108_000
life_loss_terminal: false # seen by learning only
clip_rewards: true # to their sign; seen by learning only
