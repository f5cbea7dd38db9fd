import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

import bayes_stpca as bs
from tests.cases import traces

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"

# Compiling takes most of the suite's time, so its workers share what they compile.
jax.config.update("jax_compilation_cache_dir", str(ROOT / ".pytest_cache" / "jax"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
# So do the commands that the tests start, which would otherwise write to the user's cache.
os.environ["JAX_COMPILATION_CACHE_DIR"] = jax.config.jax_compilation_cache_dir


@pytest.fixture(scope="session")
def shared():
    """The folder of reference numbers and real data sets, which is not part of the project."""
    if not SHARED.is_dir():
        pytest.skip("the reference numbers and real data sets (../shared) are absent")
    return SHARED


@pytest.fixture(scope="session")
def exact():
    """A reliable StPCA fit of `traces()`. Tests must not change it."""
    return bs.nuts(bs.StPCA(2), traces(), progress=False)
