"""Score a policy: `python evaluate.py checkpoint=RUN_FOLDER`."""

from dqn.cli import main

if __name__ == "__main__":
    main("evaluate")
