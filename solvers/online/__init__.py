"""Learning while controlling.

gaussian_process, parameters   the estimators of functions and of parameters
estimator                      both together, fed one observation at a time
tracking, quick_operator       DARE's network, trained on as the estimates and the state move
world                          the simulator, a step at a time, under controls from outside
truth, benchmarks              the real system of a trial, and the policies that know more or less
trial                          runs of an agent in that system
"""
