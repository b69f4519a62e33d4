"""Work for the pool's tests, in a module that workers can import."""

import os
import time
import warnings

from dslc.dsl.errors import ModelError


def chore(task):
    match task:
        case "die":
            os._exit(1)
        case "refuse":
            raise ModelError("refused", hint="a hint")
        case "warn":
            print("noise")
            warnings.warn("careful", stacklevel=1)
        case "linger":
            time.sleep(600)
        case "pid":
            return os.getpid()
    return 2 * task
