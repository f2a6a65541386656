"""Measure steps a second on a CUDA device, with each option of the GPU path.

python benchmarks/gpu.py [key=value ...]
"""

import sys

import torch

from harness import advance, in_new_process, learning

OPTIONS = ["buffer.prefetch=true", "agent.precision=bfloat16", "runner.compile=true"]


def speed(*overrides):
    acting = ("runner.warmup_steps=2000", "agent.epsilon.start=0.1")
    with learning("env=breakout", "device=cuda", *acting, *overrides) as runner:
        return advance(runner, 10_000)


def main():
    if not torch.cuda.is_available():
        print("Skipped: torch sees no CUDA device.")
        return
    print(torch.cuda.get_device_name())
    for agent in ("agent=dqn", "agent=fast"):
        for options in ([], *([option] for option in OPTIONS), OPTIONS):
            steps = in_new_process(speed, agent, *options, *sys.argv[1:])
            print(f"{' '.join([agent, *options])}: {steps:,.0f} steps a second", flush=True)


if __name__ == "__main__":
    main()
