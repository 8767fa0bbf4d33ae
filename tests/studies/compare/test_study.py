import threading
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import evenfed
from evenfed.rules.registry import RULES
from tests.rules.federations import made, one_unlike
from tests.runs.helpers import CLINICS

QUICK = {"seeds": 1, "trials": 3, "rounds": 10, "threads": 1}


def compared(data, algorithms, **options):
    """The rows by name."""
    summary = evenfed.compare(data, algorithms=algorithms, **QUICK | options).summary
    return {method["algorithm"]: method for method in summary["methods"]}


def timeless(methods):
    return {name: [run | {"seconds": None} for run in method["runs"]] for name, method in methods.items()}


@pytest.fixture(scope="module")
def clinics():
    return evenfed.read(CLINICS, client="clinic", target="readmitted", drop="patient")


@pytest.fixture(scope="module")
def everything(clinics):
    return compared(clinics, None, seeds=3, seed=4, rounds=5)


@dataclass
class Scaled(evenfed.Rule):
    scale: float = 0.001

    search: ClassVar = {"scale": (1.0,)}

    def weigh(self, state, reports):
        return self.scale * reports.weights / reports.weights.sum(), state


def test_by_default_every_method_is_there_with_auto_twice_and_both_references(everything):
    assert list(everything) == ["auto", "auto-shared", *RULES, "alone", "pooled"]
    assert {method["status"] for method in everything.values()} == {"done"}
    assert [name for name in everything if everything[name]["personal"]] == [
        "auto",
        "qmaml",
        "ditto",
        "alone",
    ]


def test_figures_are_means_over_the_seeds_with_their_standard_errors(everything):
    for method in everything.values():
        assert [run["seed"] for run in method["runs"]] == [4, 5, 6]
        for key, mean in method["test"].items():
            values = [run["test"][key] for run in method["runs"]]
            assert mean == pytest.approx(np.mean(values))
            assert method["test_error"][key] == pytest.approx(np.std(values, ddof=1) / 3**0.5)


def test_every_named_method_has_the_same_budget(everything, clinics):
    for name in RULES.keys() - {"qmaml"}:  # whose adapting is work too
        assert everything[name]["rounds"] == 3 * (5 + 1) + 5
        assert everything[name]["client_updates"] == 4 * 5 * len(clinics.clients)


@pytest.mark.parametrize(("name", "personalize"), [("auto", None), ("auto-shared", False)])
def test_autos_rows_are_what_train_gives_with_the_same_seed(everything, clinics, name, personalize):
    summary = evenfed.train(clinics, seed=5, rounds=5, personalize=personalize, threads=1).summary
    run = everything[name]["runs"][1]
    assert run["test"] == pytest.approx(summary["test"])
    assert (run["rounds"], run["client_updates"]) == (summary["rounds"], summary["client_updates"])


@pytest.mark.parametrize("name", ["qfedsgd", "ditto"])
def test_a_rival_ends_as_its_chosen_setting_trained_on_training_and_validation_rows(name):
    one, shared = one_unlike(), {"rounds": 10, "batch_size": 0, "standardize": False}
    (run,) = compared(one.data, name, trials=8, **shared)[name]["runs"]
    settings = dict(run["settings"])
    given = {key: settings.pop(key) for key in ("lr", "l2", "weighting")}
    both = evenfed.Federation.from_arrays(
        one.X, one.y, one.owners, split=np.where(one.parts == "test", "test", "train")
    )
    wanted = evenfed.train(both, algorithm=name, set=settings, **given, **shared).summary
    assert run["test_loss"] == pytest.approx(wanted["test_loss"], rel=1e-4)


def test_tuning_gives_up_no_more_of_the_mean_than_max_drop_allows():
    data, given = (
        one_unlike(classes=0).data,
        {"lr": 0.1, "l2": 0, "weighting": "size", "trials": 4, "rounds": 30},
    )
    held, free = (compared(data, "term", max_drop=drop, **given)["term"] for drop in (1, 500))
    assert held["runs"][0]["settings"]["t"] < free["runs"][0]["settings"]["t"]
    assert held["test"]["mean"] < free["test"]["mean"]


def test_test_rows_have_no_say_in_the_tuning():
    one = one_unlike()
    other = evenfed.Federation.from_arrays(
        one.X, np.where(one.parts == "test", 1 - one.y, one.y), one.owners, split=one.parts
    )
    first, second = (compared(data, "term,ditto", trials=8) for data in (one.data, other))
    for name, method in first.items():
        assert method["runs"][0]["settings"] == second[name]["runs"][0]["settings"]
        assert method["test"]["mean"] + second[name]["test"]["mean"] == pytest.approx(100)


def test_the_pooled_model_is_scikit_learns_on_all_rows():
    one = one_unlike()
    pooled = compared(one.data, "pooled", l2=0.01, standardize=False)["pooled"]
    known, test = one.parts != "test", one.parts == "test"
    theirs = LogisticRegression(C=2 / (0.01 * known.sum()), tol=1e-8).fit(one.X[known], one.y[known])
    wanted = log_loss(one.y[test], theirs.predict_proba(one.X[test]))
    assert pooled["test_loss"]["pooled"] == pytest.approx(wanted, abs=1e-3)


def test_where_clients_disagree_training_alone_is_clearly_better_than_any_shared_model():
    one = made([300] * 4, [(4, 0), (-4, 0)] * 2)
    methods = compared(evenfed.Federation.from_arrays(one.X, one.y, one.owners), "fedavg", seeds=5)
    assert methods["alone"]["test"]["worst"] > 75 > 55 > methods["pooled"]["test"]["mean"]
    assert methods["alone"]["differences"]["mean"]["finding"] == "better"


def test_what_is_given_is_not_tuned(clinics):
    given = {"lr": 0.05, "l2": 0.0, "weighting": "uniform"}
    methods = compared(
        clinics, "qfedavg,fedfv,alpha-fedavg", q=3, set={"fedfv.alpha": 0.2, "alpha": 2}, **given
    )
    own = {"qfedavg": {"q": 3}, "fedfv": {"alpha": 0.2, "tau": 1}, "alpha-fedavg": {"alpha": 2}}
    for name, settings in own.items():
        assert methods[name]["runs"][0]["settings"] == given | settings


def test_without_personal_models_only_training_alone_is_personal(clinics):
    methods = compared(clinics, "auto,ditto,qmaml", personalize=False)
    assert {name: method["personal"] for name, method in methods.items()} == {
        "auto": False, "ditto": False, "qmaml": False, "alone": True, "pooled": False,
    }  # fmt: skip


def test_a_users_rule_is_tuned_over_its_own_search_and_left_as_it_was():
    rule = Scaled()
    methods = compared(one_unlike().data, [rule, "fedavg"], lr=0.1, l2=0, weighting="size")
    assert methods["Scaled"]["runs"][0]["settings"]["scale"] == 1
    assert methods["Scaled"]["test_loss"] == pytest.approx(methods["fedavg"]["test_loss"])
    assert rule.scale == 0.001


def test_rules_of_one_class_get_rows_of_their_own(clinics):
    assert list(compared(clinics, [Scaled(1), Scaled(2)]))[:2] == ["Scaled(scale=1)", "Scaled(scale=2)"]
    assert list(compared(clinics, {"mine": Scaled(), "plain": "fedavg"}))[:2] == ["mine", "plain"]


def test_methods_that_fail_are_shown_as_such_and_the_others_finish():
    class Broken(evenfed.Rule):
        def weigh(self, state, reports):
            return reports.weights, state["absent"]

    class Reckless(evenfed.Rule):
        def weigh(self, state, reports):
            return 1e9 * reports.weights, state

    chosen = ["afl", "alpha-fedavg", Broken(), Reckless(), "fedavg"]
    methods = compared(one_unlike(classes=0).data, chosen, clients_per_round=3)
    wanted = {
        "afl": ("does not apply", "needs every client"),
        "alpha-fedavg": ("does not apply", "a regression has none"),
        "Broken": ("failed", f"KeyError: 'absent' ({__file__}, line"),
        "Reckless": ("diverged", "ran away"),
    }
    for name, (status, words) in wanted.items():
        assert (methods[name]["status"], methods[name]["test"]) == (status, None)
        assert words in methods[name]["reason"]
    assert methods["fedavg"]["test"]["mean"] < 2


def test_a_step_that_wrecks_a_classifier_counts_as_diverged_though_it_stays_finite(clinics):
    method = compared(clinics, "fedavg", lr=1e4)["fedavg"]
    assert method["status"] == "diverged"
    assert "Lower --lr" in method["reason"]


def test_with_too_few_validation_rows_nothing_is_tuned():
    summary = evenfed.compare(made([20, 20], [(1, 1)] * 2).data, algorithms="term", **QUICK).summary
    assert (summary["trials"], summary["methods"][0]["rounds"]) == (1, 10)
    assert "too few validation rows" in summary["warnings"][-1]


def test_a_metric_that_no_client_has_is_refused_before_any_run():
    one = one_unlike()
    with pytest.raises(evenfed.InputError, match="which AUC needs"):
        evenfed.compare(evenfed.Federation.from_arrays(one.X, one.y, clients=one.y), metric="auc")


def test_a_generated_set_is_generated_anew_for_each_seed():
    given = {"q": 0, "l2": 1, "weighting": "size", "personalize": False, "rounds": 10, "threads": 1}
    given["model"] = "logistic"
    summary = evenfed.compare("synthetic", algorithms="auto", seeds=3, trials=1, **given).summary
    assert summary["noise"] == "fresh data"
    for run in summary["methods"][0]["runs"][1:]:
        alone = evenfed.train("synthetic", seed=run["seed"], **given).summary
        assert run["test_loss"] == pytest.approx(alone["test_loss"])


def test_two_processes_give_the_results_of_one(clinics):
    class Local(Scaled):  # as in a notebook, it cannot be imported
        pass

    one, two = (compared(clinics, ["auto", "ditto", Local()], seeds=2, threads=cores) for cores in (1, 2))
    assert one["Local"]["status"] == "done"
    assert timeless(one) == timeless(two)


def test_a_rule_that_cannot_be_sent_to_a_process_runs_in_this_one(clinics):
    lock = threading.Lock()

    class Locked(Scaled):
        def start(self, context):
            return {"locked": lock.locked()}

    assert compared(clinics, [Locked()], threads=2)["Locked"]["status"] == "done"


def test_a_users_module_is_compared_and_left_untouched():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    before = module[0].weight.clone()
    methods = compared(
        made([100] * 3, [(5, -5)] * 3).data, "fedavg,qmaml", model=module, lr=0.3, batch_size=20
    )
    assert min(method["test"]["mean"] for method in methods.values()) > 80
    assert torch.equal(module[0].weight, before)


def test_a_methods_warning_names_the_flag_of_compare(clinics):
    (method,) = evenfed.compare(
        clinics, algorithms="fedavg", lr=0.002, rounds=40, seeds=1, trials=1, threads=1
    ).summary["methods"][:1]
    assert method["warnings"][0].endswith("or --algorithms auto.")
