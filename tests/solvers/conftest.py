import pytest

from bayes_stpca._runtime import numerics


@pytest.fixture(autouse=True)
def _float64():
    with numerics():
        yield
