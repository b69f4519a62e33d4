"""Native code from CasADi SX functions, through LLVM: no C compiler, no CasADi on a cache hit.

`kernel(key, build)` returns a `Kernel`. `key` must identify the function; `build()` runs only on
a cache miss and returns the `casadi.Function`, or `(function, metadata)` with anything JSON can
hold, which comes back as `Kernel.metadata`. Each argument is the flat vector of its nonzeros, in
CasADi's column-major order; `Kernel.input_sizes` and `Kernel.output_sizes` give their lengths.

`Kernel.bind(counts, inputs, outputs)` fixes up to three nested loops, outermost first, and the
float64 arrays that they walk. Each array broadcasts, by NumPy's rules, to `(*counts, size)`, so
views say everything: a missing or length-1 axis stays put, and `[::-1]` runs backwards. The
`Call` keeps the arrays alive, sees their current contents and releases the GIL. Threads may share
a `Kernel`, but each binds its own `Call`.

Scalar kernels run their iterations in order, and each reads all its inputs before it writes an
output. The last axis of each array must be contiguous. A scan:

    step = kernel("decay", lambda: ca.Function("f", [x, u, p], [p * x + u]))
    xs, us, ps = np.ones((101, 2)), np.zeros((100, 2)), np.array([0.9])
    forward = step.bind((100,), [xs[:-1], us, ps], [xs[1:]])
    backward = step.bind((100,), [xs[:0:-1], us[::-1], ps], [xs[-2::-1]])
    forward()

With `lanes=`, one role for each input, the innermost loop runs in SIMD lanes. Its count is free,
its iterations must not depend on each other, and an output may be the very array of an input.

    "varying"   differs by lane, as every output does. Any strides work: the rows that a scalar
                kernel scans are transposed on the fly, and an array whose lane axis is contiguous
                (`np.empty((size, n)).T`) is used in place, which is fastest
    "shared"    the same in all lanes; its lane axis is missing or of length 1
    "normal"    standard normals, made in the kernel; leave it out of `inputs` in `bind`
    "uniform"   the same, uniform on (0, 1)

A draw depends only on the seed, the path, the step and its place among the draws of its kind.
With `counts = (blocks, steps, n)`, or a tail of that, iteration `(b, k, i)` is step `step + k` of
path `path + b * n + i`, where `Call.seek` sets `seed`, `path` and `step` (all 0 at first). Blocks
of 256 to 1,024 paths, starting at multiples of 64, are fastest. An Euler scheme, in place:

    euler = kernel("euler", build, lanes=["varying", "shared", "normal"])  # (x, t, z) -> x
    state = np.zeros((blocks, 1, size, 512)).swapaxes(-1, -2)
    run = euler.bind((blocks, steps, 512), [state, times.reshape(steps, 1, 1)], [state])
    run.seek(seed=7, path=0, step=0)
    run()

`peek(index)` is the SX for `table[floor(index)]`, elementwise, where `table` is the flat array
given to `bind`. The index is clamped to the table (NaN reads element 0) and the derivative is
zero. CasADi's own VM has no table, and evaluates it to NaN.

Arithmetic is IEEE, with fused multiply-add. Unlike CasADi's, `fmin` and `fmax` propagate NaN.
The disk cache is `$DSLC_CACHE`, or else the user's cache folder.
"""

from dslc.compiler.native.call import Call
from dslc.compiler.native.frame import Role
from dslc.compiler.native.kernels import Kernel, kernel
from dslc.compiler.native.program import peek

__all__ = ["Call", "Kernel", "Role", "kernel", "peek"]
