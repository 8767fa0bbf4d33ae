from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from evenfed.exchange import LOSS_FLOOR
from evenfed.packing import pack, unpack
from evenfed.rules.registry import RULES, setting_fields
from tests.rules.table import TABLE, UPDATES, USUAL_WORK, WEIGHTS, mixture, reports_of, started, steps_of

every_rule = pytest.mark.parametrize("name", RULES)


def random_rounds(seed, clients, per_round, size, tied=False):
    """Clients' weights, and four rounds of their reports as keywords."""
    random = np.random.default_rng(seed)
    weights, rounds = random.dirichlet(np.ones(clients)), []
    for _ in range(4):
        cohort = random.permutation(clients)[:per_round]
        rounds.append(
            {
                "clients": cohort,
                "weights": weights[cohort],
                "losses": np.full(per_round, 0.7) if tied else random.uniform(0.1, 3, per_round),
                "updates": random.normal(0.3, 1, (per_round, size)),
                "accuracies": random.random(per_round),
            }
        )
    return weights, rounds


def test_the_table_has_a_row_for_every_method():
    assert TABLE.keys() == RULES.keys()


@every_rule
def test_a_round_gives_the_step_worked_by_hand(name):
    row = TABLE[name]
    steps = steps_of(name, row.settings, [reports_of(losses=row.losses)] * row.rounds)
    assert_allclose(steps[-1], row.step, atol=1e-7)


@every_rule
def test_the_local_work_is_the_published_one(name):
    rule, state = started(name, TABLE[name].settings)
    assert replace(rule.work(state, USUAL_WORK), loss_rows=0) == replace(USUAL_WORK, **TABLE[name].work)


@every_rule
def test_a_rule_that_goes_by_the_losses_gets_them_from_all_rows(name):
    rule, state = started(name, {})
    one, other = (steps_of(name, {}, [reports_of(losses=losses)] * 2) for losses in ((1, 2, 4), (4, 2, 1)))
    assert np.array_equal(one, other) or not rule.work(state, USUAL_WORK).loss_rows


@every_rule
@pytest.mark.parametrize(
    ("per_round", "size", "tied"), [(7, 12, False), (7, 3, False), (4, 5, False), (7, 12, True)]
)
def test_reordering_the_clients_changes_nothing(name, per_round, size, tied):
    per_round = 7 if RULES[name].needs_everyone else per_round
    weights, rounds = random_rounds(1, 7, per_round, size, tied)
    renamed, shuffled = (
        np.random.default_rng(2).permutation(7),
        np.random.default_rng(3).permutation(per_round),
    )
    others = [{key: value[shuffled] for key, value in one.items()} for one in rounds]
    others = [one | {"clients": renamed[one["clients"]]} for one in others]
    first, second = (
        steps_of(name, {}, [reports_of(**one, chance=per_round / 7) for one in given], shares, per_round)
        for given, shares in ((rounds, weights), (others, weights[np.argsort(renamed)]))
    )
    assert np.abs(first).max() > 1e-3
    assert_allclose(first, second, atol=1e-6)


EDGES = {
    "a zero loss": {"losses": (LOSS_FLOOR, 2, 4)},
    "only zero losses": {"losses": [LOSS_FLOOR] * 3},
    "huge losses": {"losses": (1e-3, 1e6, 1e11)},
    "a zero accuracy": {"accuracies": (0, 0, 1)},
    "a zero update": {"updates": ((0, 0), *UPDATES[1:])},
    "only zero updates": {"updates": np.zeros((3, 2))},
    "updates that cancel": {"updates": ((1, 0), (-1, 0), (0, 0))},
    "the same update": {"updates": np.ones((3, 2))},
}


@every_rule
@pytest.mark.parametrize("edge", EDGES)
def test_steps_stay_finite_and_modest_at_the_edges(name, edge):
    strongest = {key.rstrip("_"): max(values) for key, values in RULES[name].search.items()}
    for settings in ({}, strongest | {"q": 50} if "q" in setting_fields(name) else strongest):
        with np.errstate(divide="raise", over="raise", invalid="raise"):
            steps = steps_of(name, settings, [reports_of(**EDGES[edge])] * 3)
        most = 2 * max(settings.get("s", 1), 1)  # a server's step above 1 lengthens it by design
        assert np.linalg.norm(steps, axis=1).max() <= (0 if edge == "only zero updates" else most + 1e-9)


@every_rule
def test_a_single_client_moves_the_model_its_own_way(name):
    alone = reports_of([0], [1.0], [2.0], [(3.0, -4.0)], [0.5])
    for step in steps_of(name, {}, [alone] * 3, weights=[1.0]):
        assert 0 < step[0] <= 3 + 1e-9
        ratio = 1 if name in ("fedadam", "fedyogi") else 4 / 3  # these scale each coordinate by itself
        assert step[1] == pytest.approx(-ratio * step[0], rel=1e-3 if ratio == 1 else 1e-6)


@pytest.mark.parametrize("name", [name for name, row in TABLE.items() if row.neutral is not None])
def test_the_neutral_setting_is_fedavg(name):
    row = TABLE[name]
    wanted = mixture(*WEIGHTS) if row.neutral_weighting == "size" else mixture(1, 1, 1)
    assert_allclose(steps_of(name, row.neutral, [reports_of()] * 3), [wanted] * 3, atol=1e-12)


@every_rule
@pytest.mark.parametrize("per_round", [3, 5])
def test_a_rule_carries_on_from_its_stored_state_and_changes_none_of_its_inputs(name, per_round):
    weights, rounds = random_rounds(4, 5, per_round, 6)
    rounds = [reports_of(**one) for one in rounds]
    rule, state = started(name, {}, weights, per_round)
    for reports, wanted in zip(rounds, steps_of(name, {}, deepcopy(rounds), weights, per_round), strict=True):
        before = pack(state), pack(reports)
        restored = unpack(before[0])
        step, state = rule.step(restored, reports)
        assert_array_equal(step, wanted)
        assert (pack(restored), pack(reports)) == before
