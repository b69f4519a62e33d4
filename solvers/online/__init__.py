"""Learning while controlling.

gaussian_process, parameters     the estimators of functions and of parameters
estimator                        both together, fed one observation at a time
territory, tracking, regulator   DARE's network, trained on as the estimates and the state move
world, truth                     the real system, stepped under controls from outside
trial, learner, yardsticks       runs of an agent in that system, and the agents
families, ladder                 one solve, or a few, that cover all that a yardstick may know
game, reinforcement              the same system for reinforcement learning, and its agents
"""
