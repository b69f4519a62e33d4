import os
from pathlib import Path

from hypothesis import settings

# Tests keep their kernels out of the user's cache, and share them with each other.
os.environ.setdefault("DSLC_CACHE", str(Path(__file__).parents[1] / ".pytest_cache" / "kernels"))

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
