import csv
import io

import pytest
from rich.console import Console

from evenfed.api.compare import Comparison
from evenfed.metrics import summarize
from evenfed.report.comparison import exports, views
from evenfed.report.comparison.tables import Standings
from evenfed.report.comparison.verdict import verdict
from evenfed.studies.compare.noise import over_seeds
from evenfed.studies.compare.runs import Outcome
from evenfed.studies.compare.standings import add_differences, method_row

HOSTILE = "=a|b_<i>&$\\"
# Each seed's mean. The seeds differ far more than the methods do, so only pairing can tell them apart.
MEANS = {
    "steady": (71.0, 81.1, 90.9),
    "behind": (70.0, 80.0, 90.0),
    "lucky": (75.0, 76.0, 91.0),
    "alone": (60.0, 70.1, 80.2),
}


def outcome(name, seed, mean, metric):
    test = summarize([mean - 5, mean + 5], metric=metric)
    record = {"seed": seed, "status": "done", "test": test, "test_loss": test, "settings": {"lr": 3.0**seed}}
    return Outcome(record | {"rounds": 1200, "client_updates": 4800, "seconds": 0.5}, name == "alone")


def summary_of(means=MEANS, metric="accuracy", against=None):
    runs = {name: [outcome(name, *pair, metric) for pair in enumerate(row)] for name, row in means.items()}
    runs["shaky"] = [outcome("shaky", 0, 99, metric)] * 2
    runs["shaky"].append(Outcome({"seed": 2, "status": "diverged", "reason": "It ran away."}))
    methods = [method_row(name, outcomes) for name, outcomes in runs.items()]
    add_differences(
        methods, metric, against, lambda name, other, key, differences: over_seeds(differences, 0)
    )
    data = {"source": "50%_of.csv", "clients": 2, "rows": 10, "task": "classification"}
    summary = {"metric": metric, "model": "logistic", "seeds": [0, 1, 2], "trials": 12, "against": against}
    summary |= {"noise": "splits", "data": data, "methods": methods, "warnings": []}
    return summary | {"verdict": verdict(summary)}


def marks(summary):
    standings = Standings(summary)
    return {method["algorithm"]: standings.mark(method, "mean") for method in standings.ranked}


def test_marks_come_from_paired_differences():
    assert marks(summary_of()) == {"steady": "*", "lucky": "~", "behind": "", "alone": ""}


def test_for_an_error_the_lowest_is_best():
    assert list(marks(summary_of(metric="rmse")).items())[1:] == [
        ("behind", "*"),
        ("lucky", "~"),
        ("steady", ""),
    ]


def test_against_a_named_method_marks_say_better_or_worse():
    summary = summary_of(against="behind")
    assert marks(summary) == {"steady": "+", "lucky": "~", "behind": "", "alone": "-"}
    assert summary["verdict"][0] == (
        "Against behind in the mean, steady is clearly better; alone is clearly worse; lucky is within noise."
    )


def test_the_verdict_names_the_leader_and_those_within_noise():
    assert summary_of()["verdict"][:2] == [
        "Of the shared models, steady has the best mean (81.0%), with lucky within noise.",
        "alone has a mean of 70.1%. That is clearly worse than the best shared model.",
    ]


def test_a_method_that_diverged_on_one_seed_is_not_ranked_by_the_others():
    assert "shaky diverged: On 1 of 3 seeds: It ran away." in str(Comparison(summary_of()))


def test_a_narrow_terminal_loses_costs_before_a_figure_folds():
    screen = io.StringIO()
    views.print_comparison(Console(file=screen, width=60), summary_of())
    (line,) = (line for line in screen.getvalue().splitlines() if line.startswith("  steady"))
    assert line.split() == ["steady", "81.0", "±5.7", "*", "76.0", "±5.7", "*", "25.0", "±0.0", "*", "1,200"]


def test_the_three_exports_hold_the_same_figures():
    summary = summary_of()
    standings = Standings(summary)
    first, *_, last = csv.DictReader(io.StringIO(exports.csv(summary)))
    assert (float(first["mean"]), float(first["mean_error"])) == pytest.approx((81.0, 5.745), abs=1e-3)
    assert (last["status"], last["mean"]) == ("diverged", "")
    assert "| steady | 81.0 ±5.7 \\* | 76.0 ±5.7 \\* |" in exports.markdown(standings)
    assert r"steady & $\mathbf{81.0} \pm 5.7$" in exports.latex(standings)
    assert r"shaky & \multicolumn{6}{l}{diverged}" in exports.latex(standings)


def test_a_users_names_stay_text_everywhere():
    summary = summary_of(MEANS | {HOSTILE: (50, 51, 52)})
    standings = Standings(summary)
    assert "\n'" + HOSTILE in exports.csv(summary)
    assert r"| =a\|b\_\<i\>\&\$\\ |" in exports.markdown(standings)
    assert r"=a$|$b\_$<$i$>$\&\$\textbackslash{} &" in exports.latex(standings)
    assert r"50\%\_of.csv" in exports.latex(standings)
    assert "<i>" not in views.page(summary)
    assert HOSTILE in views.plain_text(summary)


def test_the_plot_has_each_methods_mean_and_worst_tenth():
    (axes, *_) = Comparison(summary_of()).plot().axes
    names = [text.get_text() for text in axes.get_legend().get_texts()]
    points = dict(zip(names, (line.get_xydata()[0].tolist() for line in axes.lines), strict=True))
    assert points.keys() == MEANS.keys()
    assert points["behind"] == [80, 75]
