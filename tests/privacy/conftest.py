import numpy as np
import pytest

from tests.privacy.cases import SCHEMA


@pytest.fixture
def schema(tmp_path):
    (path := tmp_path / "schema.toml").write_text(SCHEMA)
    return path


@pytest.fixture(autouse=True)
def entropy(monkeypatch):
    """Noise that is the same in every run of a test, so that none fails by chance. Call it to start again."""

    def restart(seed=0):
        random = np.random.default_rng(seed)
        monkeypatch.setattr(
            "evenfed.privacy.noise._words", lambda count: random.integers(0, 2**64, count, np.uint64)
        )

    restart()
    return restart
