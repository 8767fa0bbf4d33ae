"""Watching a run on sites."""

import numpy as np

import evenfed
from evenfed.api.callback import with_callback
from evenfed.options import TrainOptions


def test_the_server_hears_and_tracks_what_one_process_does_and_sites_get_neither(hospitals):
    options = {"algorithm": "afl", "rounds": 4, "eval_every": 2, "track_clients": True}
    here, there = [], []
    local = evenfed.train(hospitals.whole, client="site", target="ill", callback=here.append, **options)
    run = with_callback(
        there.append, TrainOptions(), lambda heard: hospitals.train(progress=heard, **options)
    )
    assert [(one["round"], one["scores"]) for one in there] == [(one["round"], one["scores"]) for one in here]
    figures = [[[row["loss"], row["weight"]] for row in one.client_history] for one in (run, local)]
    np.testing.assert_allclose(*figures, atol=1e-4)
    assert len(figures[0]) == 2 * len(hospitals.names)
    assert len([*hospitals.folder.rglob("history.csv")]) == 1 + len(hospitals.names)
    assert [*hospitals.folder.rglob("client_history.csv")] == [hospitals.folder / "run/client_history.csv"]
