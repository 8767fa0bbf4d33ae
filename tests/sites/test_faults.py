"""Sites that are slow, gone or wrong."""

from dataclasses import replace

import numpy as np
import pytest

import evenfed
from evenfed.engine.checkpoint import Checkpoint
from evenfed.exchange import Curvature, Evaluate, Gradient, Train
from evenfed.options.deploy import SiteOptions
from evenfed.packing import pack
from evenfed.progress import Progress
from evenfed.sites.messages import Ask, Describe, read_message, read_sums
from tests.sites.fakes import SILENT, Error, Message, as_content

NAMED = {"algorithm": "qfedavg", "rounds": 5, "lr": 0.1, "eval_every": 0}  # its round r is message r + 1
ONE_FIT = {"q": 0, "l2": 0.01, "weighting": "size", "personalize": False}  # nothing for auto to choose


def faults(run):
    return [(fault["client"], fault["round"], fault["reason"]) for fault in run.summary["faults"]]


class Notes(Progress, list):
    note = list.append


def test_a_killed_site_is_left_out_named_and_taken_back_under_its_name(hospitals):
    def meddle(name, round_, call, reply):
        if (name, round_) == ("north", 3):
            del federated.grid.nodes["north"]
            return SILENT
        if round_ == 5 and "north" not in federated.grid.nodes:
            federated.grid.connect("north")  # under a new node id
        return None

    federated, notes = hospitals.connect(meddle), Notes()
    run = hospitals.train(federated, notes, report=True, **NAMED)
    assert faults(run) == [("north", 2, "lost its connection"), ("north", 3, "was not connected")]
    assert notes == ['"north" lost its connection. Going on with the others.', '"north" is back.']
    assert run.summary["client_updates"] == 18
    assert all(entry["score"] is not None for entry in run.summary["clients"])
    assert "lost its connection in round 2" in (run._folder / "report.html").read_text()


def test_a_slow_site_holds_up_one_round_and_its_late_reply_is_never_used(hospitals, clock):
    def meddle(name, round_, call, reply):
        grid = federated.grid
        if round_ == 5 and (late := grid.held.pop("west", None)):
            grid.waiting[late.metadata.message_id] = Message(as_content(b"too late"), reply_to=late)
        return SILENT if (name, round_) == ("west", 3) else None

    federated = hospitals.connect(meddle)
    run = hospitals.train(federated, round_timeout=100, **NAMED)
    assert faults(run) == [
        ("west", 2, "did not answer within 100 s"),
        ("west", 3, "was still busy with an earlier round"),
    ]
    assert 100 < clock[0] < 120


@pytest.mark.parametrize("missed", [range(3, 6), range(4, 1000, 3), range(9, 16)], ids=str)
def test_the_solver_reaches_the_same_optimum_when_sites_come_and_go(hospitals, missed):
    def meddle(name, round_, call, reply):
        solving = isinstance(call, Ask) and isinstance(call.orders[0][0], Gradient)
        gone = solving and round_ in missed and round_ < 16 and name == hospitals.names[round_ // 3 % 4]
        return Error(8) if gone else None

    options = {"model": "logistic", "q": 1, "l2": 0.01, "weighting": "size", "personalize": False}
    steady = evenfed.train(hospitals.whole, client="site", target="ill", **options)
    run = hospitals.train(hospitals.connect(meddle), **options)
    assert {reason for _, _, reason in faults(run)} == {"crashed"}
    np.testing.assert_allclose(
        run.predict_proba(hospitals.whole), steady.predict_proba(hospitals.whole), atol=3e-3
    )


def test_auto_solves_for_the_others_when_a_site_never_comes_back(hospitals):
    options = ONE_FIT | {"standardize": False}
    federated = hospitals.connect(lambda name, round_, *_: SILENT if name == "east" and round_ > 4 else None)
    run = hospitals.train(federated, drop="ward,dose", **options)
    others = evenfed.read(hospitals.whole, client="site", target="ill", drop="ward,dose").subset(
        hospitals.names[1:]
    )
    expected = evenfed.train(others, **options).predict_proba(hospitals.whole)
    np.testing.assert_allclose(run.predict_proba(hospitals.whole), expected, atol=3e-3)
    assert run.summary["clients"][0]["score"] is None
    assert any("may lack its own run folder" in warning for warning in run.summary["warnings"])


def test_below_the_quorum_the_run_stops_in_two_time_limits_with_the_cause(hospitals, clock):
    federated = hospitals.connect(lambda name, round_, *_: SILENT if name < "o" and round_ == 3 else None)
    with pytest.raises(
        evenfed.TrainingError, match='quorum of 3 sites: each of "east" and "north" was still busy'
    ):
        hospitals.train(federated, round_timeout=50, **NAMED)
    assert 100 <= clock[0] < 110


def test_sites_that_recover_on_the_second_try_cost_nothing(hospitals):
    federated = hospitals.connect(lambda name, round_, *_: Error(8) if name < "o" and round_ == 3 else None)
    run, steady = (
        hospitals.train(federated, **NAMED),
        hospitals.train(out=hospitals.folder / "steady", **NAMED),
    )
    assert faults(run) == []
    assert np.array_equal(run.model["weight"], steady.model["weight"])


def test_a_run_begins_without_a_site_that_never_connects_only_with_a_quorum(hospitals):
    federated = hospitals.connect()
    del federated.grid.nodes["south"]
    with pytest.raises(evenfed.TrainingError, match='quorum of 4 sites: "south" was not connected'):
        hospitals.train(federated, quorum=4, **NAMED)
    run = hospitals.train(federated, **NAMED)
    assert [entry["client"] for entry in run.summary["clients"]] == ["east", "north", "west"]
    assert 'began without "south"' in run.summary["warnings"][0]


@pytest.mark.parametrize("options", [{"rounds": 8}, {**NAMED, "algorithm": "ditto"}], ids=["auto", "ditto"])
def test_a_killed_server_resumes_from_its_last_round_to_the_same_bits(hospitals, monkeypatch, options):
    def kill(name, round_, call, reply):
        if round_ == 5 and name == "south":  # some sites have done this round, and some have not
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "due", lambda _: True)
    whole, rest = hospitals.connect(), hospitals.connect()
    hospitals.train(whole, out=hospitals.folder / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        hospitals.train(hospitals.connect(kill), **options)
    hospitals.train(rest, resume=True, **options)
    assert rest.link.rounds == whole.link.rounds - 3
    for folder in (hospitals.folder, *(hospitals.folder / name / "runs" for name in hospitals.names)):
        first, second = ((folder / run / "model.safetensors").read_bytes() for run in ("whole", "run"))
        assert first == second


def test_a_run_is_not_resumed_on_other_rows(hospitals):
    with pytest.raises(evenfed.TrainingError):
        hospitals.train(hospitals.connect(lambda _, round_, *__: SILENT if round_ > 2 else None), **NAMED)
    hospitals.write("west", hospitals.of("west")[1:])
    with pytest.raises(evenfed.InputError, match="differs in its rows at west"):
        hospitals.train(resume=True, **NAMED)


def spoil(field, change):
    return lambda reply: replace(reply, **{field: change(getattr(reply, field))})


SPOILED = {
    "NaN update": (Train, spoil("updates", lambda x: x * np.nan), "not finite"),
    "infinite loss": (Train, spoil("losses", lambda x: x + np.inf), "not finite"),
    "short update": (Train, spoil("updates", lambda x: x[:, 1:]), "wrong shape"),
    "integer update": (Train, spoil("updates", lambda x: x.astype(int)), "wrong shape"),
    "negative loss": (Train, spoil("losses", np.negative), "negative loss"),
    "no reply": (Train, lambda _: None, "wrong form"),
    "NaN gradient": (Gradient, spoil("gradient", lambda x: x * np.nan), "not finite"),
    "long gradient": (Gradient, spoil("gradient", lambda x: np.tile(x, 2)), "wrong shape"),
    "negative loss with a gradient": (Gradient, spoil("losses", np.negative), "negative loss"),
    "NaN moments": (Curvature, spoil("gram", lambda x: x * np.nan), "not finite"),
    "twice the rows": (Curvature, spoil("gram", lambda x: 2 * x), "wrong count"),
    "negative squares": (Curvature, spoil("gram", np.negative), "negative sum of squares"),
    "negative count": (Evaluate, spoil("counts", np.negative), "wrong count"),
    "NaN score": (Evaluate, spoil("scores", lambda x: x * np.nan), "not finite"),
    "negative test loss": (Evaluate, spoil("losses", np.negative), "negative loss"),
    "accuracy of 200": (Evaluate, spoil("scores", lambda x: x + 200), "impossible scores"),
}


@pytest.fixture(scope="module")
def after_a_crash():
    """The weights of a run in which the site crashed instead, by the kind of request."""
    return {}


@pytest.mark.parametrize(("kind", "change", "reason"), SPOILED.values(), ids=SPOILED)
def test_an_unsound_reply_is_named_and_counts_as_no_reply(hospitals, after_a_crash, kind, change, reason):
    def train(name, outcome):
        def meddle(site, _, call, reply):
            if site == "south" and isinstance(call, Ask) and isinstance(call.orders[0][0], kind) and not done:
                done.append(site)
                return outcome(reply)
            return None

        done, options = (
            [],
            NAMED | {"rounds": 2} if kind in (Train, Evaluate) else ONE_FIT | {"rounds": 1},
        )
        return hospitals.train(hospitals.connect(meddle), out=hospitals.folder / name, **options)

    spoiled = train(
        "spoiled", lambda reply: replace(reply, replies=[change(reply.replies[0]), *reply.replies[1:]])
    )
    ((site, _, why),) = faults(spoiled)
    assert site == "south"
    assert reason in why
    if kind not in after_a_crash:
        after_a_crash[kind] = train("crashed", lambda _: Error(8)).model["weight"]
    assert np.array_equal(spoiled.model["weight"], after_a_crash[kind])


@pytest.mark.parametrize("payload", [b"", b"junk", pack({"record": 1}), pack([1.0])])
def test_bytes_that_are_no_reply_are_left_out(hospitals, payload):
    federated = hospitals.connect(lambda name, round_, *_: payload if (name, round_) == ("east", 2) else None)
    assert faults(hospitals.train(federated, **NAMED)) == [("east", 1, "sent a reply of the wrong form")]


@pytest.mark.parametrize("spoiled", ["counts", "sums"])
def test_an_unsound_description_keeps_its_site_out_of_the_scaling(hospitals, spoiled):
    def meddle(name, _, call, reply):
        if name != "east" or not isinstance(call, Describe):
            return None
        sums = read_sums(reply)
        sums.numbers.mean[0] = np.nan
        wrong = {"counts": -reply.counts, "sums": np.frombuffer(pack(sums), np.uint8)}
        return replace(reply, **{spoiled: wrong[spoiled]})

    run = hospitals.train(hospitals.connect(meddle), **NAMED)
    others = hospitals.train(sites=hospitals.names[1:], out=hospitals.folder / "others", **NAMED)
    assert np.array_equal(run.model["weight"], others.model["weight"])
    assert 'began without "east"' in run.summary["warnings"][0]


def test_a_model_that_runs_away_is_not_blamed_on_the_sites(hospitals):
    federated = hospitals.connect()
    with pytest.raises(evenfed.TrainingError, match=r"diverged.*--lr") as stopped:
        hospitals.train(federated, target="age", algorithm="fedavg", rounds=30, lr=1e3, batch_size=0)
    assert faults(stopped.value.run) == []
    assert not (hospitals.folder / "east" / "runs").exists()


def without(column):
    return lambda rows: [{key: cell for key, cell in row.items() if key != column} for row in rows]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (without("pulse"), 'Site "south" has no column "pulse"'),
        (without("ill"), '"south" has no column "ill"'),
        (
            lambda rows: [row | {"pulse": "high" if float(row["pulse"]) > 70 else "low"} for row in rows],
            'Column "pulse" is a category at site "south", but a number at site "east"',
        ),
        (lambda rows: [rows[0] | {"age": "Mr Smith"}, *rows[1:]], '"south" cannot use its column "age"'),
    ],
    ids=["no feature", "no target", "another type", "a stray cell"],
)
def test_a_site_with_other_columns_is_named_with_the_column_before_training(hospitals, change, message):
    hospitals.write("south", change(hospitals.of("south")))
    federated = hospitals.connect()
    with pytest.raises(evenfed.InputError, match=message):
        hospitals.train(federated)
    assert all(isinstance(read_message(call), Describe) for _, call in federated.calls)
    assert not (hospitals.folder / "run").exists()


def test_sites_that_read_the_target_as_different_tasks_are_told_to_pass_task(hospitals):
    hospitals.write("south", [row | {"age": round(float(row["age"]), -1)} for row in hospitals.of("south")])
    with pytest.raises(evenfed.InputError, match=r'as classes at "south"\. Pass --task'):
        hospitals.train(target="age", **NAMED)
    assert hospitals.train(target="age", task="regression", **NAMED).classes is None


def test_drop_takes_a_column_that_only_some_sites_have_but_not_one_that_none_has(hospitals):
    hospitals.write("south", without("pulse")(hospitals.of("south")))
    with pytest.raises(evenfed.InputError, match=r'No site has a column "pulze".*"pulse"'):
        hospitals.train(drop="pulze", **NAMED)
    assert "pulse" not in hospitals.train(drop="pulse", **NAMED)._stored.encoder.schema.names("number")


def test_a_site_runs_no_factory_that_it_has_not_named_itself(hospitals):
    hospitals.own |= dict.fromkeys(hospitals.names[1:], SiteOptions(model="nets:small"))
    with pytest.raises(evenfed.InputError, match=r'start: "east" has not agreed .* --model nets:small\.$'):
        hospitals.train(model="nets:small")
