import pytest


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Time passes only while the server sleeps, so that no test depends on the machine's speed."""
    pytest.importorskip("flwr")
    now = [0.0]
    for module in ("grid", "quorum"):
        monkeypatch.setattr(f"evenfed.sites.{module}.monotonic", lambda: now[0])
        monkeypatch.setattr(f"evenfed.sites.{module}.sleep", lambda time: now.insert(0, now.pop() + time))
    monkeypatch.setattr("os.fsync", lambda _: None)
    return now


@pytest.fixture
def hospitals(tmp_path):
    from tests.sites.fakes import Hospitals

    return Hospitals(tmp_path)
