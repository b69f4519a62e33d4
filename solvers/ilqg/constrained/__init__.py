"""Constraints and free horizons: an interior-point method whose steps are Riccati passes.

lifting                    kinks as controls with limits
transcription              the problem in the form that is iterated on
records, expressions       native code: the arrays, and the model's part
riccati                    native code: the Newton step
memory, workspace          one discrete problem
interior                   the iteration on it
scales, starts             its units, and where it starts
optimum, search            the optimum on a mesh: from one start, and from the best of several
refinement, detours        the continuous-time problem and its error bar
solve                      the result and its status
noise                      what noise adds, where only the controls are constrained
feedback, projection       the policy, and how it keeps the constraints on controls
receding                   the same in a loop, for an Agent
"""
