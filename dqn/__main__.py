from dqn.cli import main

main()
