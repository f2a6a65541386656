# The Nature protocol on rows 34 to 193, the playing field of Pong and Breakout.
defaults:
  - nature
  - _self_

crop: {top: 34, bottom: 194}
interpolation: bilinear
