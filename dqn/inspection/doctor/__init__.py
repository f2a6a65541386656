"""`dqn doctor`: does this machine give the right results, and which options are fastest?"""
