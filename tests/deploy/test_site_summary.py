"""What a site is told of the others."""

import io
import json
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console

import evenfed
from evenfed.api.report import write_report
from evenfed.data.checks.units import origin_warning, unit_warning
from evenfed.deploy.site_summary import summary_for
from evenfed.errors import some_names
from evenfed.metrics.diagnostics import Judgement
from evenfed.moments import Moments
from evenfed.report.page import render
from evenfed.report.terminal import print_results
from evenfed.runs.run import Run
from evenfed.search.reasons import too_costly
from evenfed.summary import RunSummary
from tests.report.summaries import AWKWARD_NAMES, run_summary

NAMES = ("Aldgate", "Brixton", "Camden", "Dalston", "Euston", "Fulham")
ROWS = 400


@pytest.fixture(scope="module")
def rows():
    """Aldgate has noisy labels, Brixton reversed ones, and Camden a column in another unit."""
    random = np.random.default_rng(0)
    clients = np.repeat(NAMES, ROWS)
    X = random.normal((0, 0, 70), (1, 1, 5), (len(clients), 3))
    noise = random.normal(size=len(clients)) * np.where(clients == "Aldgate", 5, 0.3)
    y = (X[:, 0] + X[:, 1] + noise > 0) != (clients == "Brixton")
    X[clients == "Camden", 2] *= 2.2
    return X, y.astype(int), clients


@pytest.fixture(scope="module")
def run(rows):
    run = evenfed.train(evenfed.Federation.from_arrays(*rows), model="logistic", threads=1)
    run.summary["faults"] = [{"client": "Dalston", "round": 2, "reason": "crashed"}]
    run.summary["warnings"].append('"Dalston" crashed in round 2, and was left out there.')
    return run


def made(right, **more):
    return run_summary(right, **{"faults": []} | more)


def terminal(summary):
    console = Console(file=io.StringIO(), width=100)
    print_results(console, summary)
    return " ".join(console.file.getvalue().split())


def warnings_for(site, warnings, names=NAMES, open_sites=()):
    summary = made([80] * len(names), names=list(names), warnings=warnings)
    return summary_for(summary, site, open_sites)["warnings"]


@pytest.mark.parametrize(("site", "open_sites"), [("Aldgate", ()), ("Camden", ()), ("Fulham", ("Brixton",))])
def test_a_sites_folder_works_and_names_no_hidden_site(run, rows, site, open_sites, tmp_path):
    assert run.summary["uncertainty"]["behind"] == ["Aldgate"] and run.summary["personalized"]
    told = json.loads(json.dumps(summary_for(run.summary, site, open_sites)))
    listed, personal = [entry["client"] for entry in told["clients"]], run._stored.personal
    values = personal.values[personal.clients == NAMES.index(site)]
    own = replace(personal, clients=np.array([listed.index(site)]), values=values)
    Run(told, run.history, replace(run._stored, personal=own), run._layout).save(tmp_path / "run")
    write_report(tmp_path / "run")
    loaded = evenfed.load(tmp_path / "run")

    assert listed == sorted([site, *open_sites])
    np.testing.assert_array_equal(loaded.predict_proba(rows[0]), run.predict_proba(rows[0], site))
    assert "on 6 clients" in repr(loaded)
    everything = b"".join(path.read_bytes() for path in (tmp_path / "run").iterdir() if path.is_file())
    everything += terminal(told).encode()
    assert [name for name in NAMES if name.encode() in everything] == listed


def test_the_overall_figures_and_the_sites_own_entry_are_the_servers(run):
    before = deepcopy(run.summary)
    told = summary_for(run.summary, "Aldgate", ())
    assert run.summary == before
    assert told["clients"] == before["clients"][:1] and told["uncertainty"]["behind"] == ["Aldgate"]
    changed = {key for key in before if told.get(key) != before[key]}
    assert changed - {"job", "command"} == {"clients", "uncertainty", "faults", "warnings", "verdict"}


def test_every_key_of_a_summary_is_either_sent_or_kept_back_on_purpose(run):
    whole = dict.fromkeys(RunSummary.__annotations__) | run.summary | {"new": "Brixton"}
    assert whole.keys() - summary_for(whole, "Aldgate", ()).keys() == {
        "job",
        "contribution",
        "adapted",
        "new",
    }


def test_a_site_hears_what_was_found_about_itself(run):
    def told(site):
        return summary_for(run.summary, site, ())

    assert "It is clearly behind" in told("Aldgate")["verdict"][0]
    assert "1 other client is clearly behind." in told("Euston")["verdict"][2]
    assert 'at "Brixton" look reversed' in told("Brixton")["warnings"][0]
    assert told("Camden")["warnings"][0].startswith('At "Camden", column')
    assert told("Dalston")["faults"] == run.summary["faults"]
    assert told("Dalston")["warnings"][0] == run.summary["warnings"][-1]
    assert told("Euston")["warnings"] == [
        "Replies of other sites were left out of some rounds.",
        "The server keeps 2 more warnings that may concern other sites.",
    ]


def test_where_all_sites_allow_it_nothing_is_withheld(run):
    told = summary_for(run.summary, "Euston", NAMES)
    for key in ("clients", "uncertainty", "faults", "warnings", "verdict", "data"):
        assert told[key] == run.summary[key]


def test_the_listed_clients_are_never_shown_as_all():
    right = [30] * 5 + [90] * 25
    told = summary_for(made(right, baseline=[20] * 5 + [90] * 25), "c29", ["c28"])
    page, printed = render(told), terminal(told)
    for text in (page, printed):
        assert "28 of the 30 sites are not listed, as they have not allowed" in text
        assert "5 clients are clearly behind" in text and "worst tenth" in text and "baseline" in text
    assert "· 30 clients ·" in page and "<span>worst tenth</span><strong>30.0%" in page
    assert "<span>clearly behind</span>" not in page
    for title in ("before and after", "who lost", "Score and size", "Each client"):
        assert f"{title} (only 2 of 30 clients)</h" in page
    assert "This site and others (2 of 30 clients)" in printed and "Number of clients" not in printed


def test_a_site_without_a_score_still_gets_the_overall_figures():
    told = summary_for(made([0, 60, 90], rows=[0, 100, 100]), "c0", ())
    assert told["verdict"][0].startswith('This site, "c0", has no score.')
    assert "mean client 75.0" in terminal(told) and "<strong>75.0%" in render(told)


@pytest.mark.parametrize(
    ("site", "open_sites", "behind"),
    [
        ("c0", (), '5 clients (among them "c0") are'),
        ("c4", (), "5 clients are"),
        ("c9", ("c1",), '5 clients (among them "c1") are'),
    ],
)
def test_a_list_that_was_cut_keeps_its_count(site, open_sites, behind):
    verdict = summary_for(made([20, 22, 24, 26, 28] + [90] * 10), site, open_sites)["verdict"]
    assert verdict[2].startswith(behind)
    assert ("It is clearly behind" in verdict[0]) == (site != "c9")


@pytest.mark.parametrize("name", [*AWKWARD_NAMES, "a", "client", "own site", 'x" and "own', "long" * 30])
def test_any_name_leaves_the_same_summary(name):
    def told(other):
        warnings = [too_costly(0.02), *Judgement(True, True, 0, None, [], [other], 3).warnings('"y"')]
        names = [other, "own", "third"]
        summary = made([30, 90, 90], baseline=[60, 80, 80], alone=[90] * 3, names=names, warnings=warnings)
        return summary_for(summary, "own", ())

    assert told(name) == told("plain")
    assert told(name)["warnings"][0] == too_costly(0.02)


def test_a_verdict_that_names_a_site_in_a_new_way_is_not_sent():
    summary = made([30, 90]) | {"verdict": ['The worst is "c0".', "All is well."]}
    assert summary_for(summary, "c1", ())["verdict"][1:] == ["All is well."]


def test_absent_sites_are_counted_and_not_named():
    absent = (
        f"The run began without {some_names(['Gants', 'Hoxton'], 20)}: no rows of theirs were used or scored."
    )
    assert warnings_for("Aldgate", [absent]) == [absent.replace('"Gants" and "Hoxton"', "2 other clients")]


def test_a_warning_about_several_sites_names_only_those_shown():
    def moments(means, spreads):
        return Moments(np.full(len(means), 100), np.array(means, float), 100 * np.array(spreads, float) ** 2)

    pair = unit_warning('column "dose"', NAMES[:2], moments([70, 70_000], [5, 5000]))
    assert [warnings_for(site, [pair], NAMES[:2]) for site in NAMES[:2]] == [
        [pair.replace('"Brixton"', "1 other client")],
        [pair.replace('"Aldgate"', "1 other client")],
    ]
    names = [f"s{index}" for index in range(15)]
    many = origin_warning('column "heat"', names, moments([310] * 7 + [37] * 8, [1] * 15))
    assert warnings_for("s1", [many], names)[0].startswith('At 7 clients (among them "s1"), column "heat"')
    (cut,) = warnings_for("s6", [many], names)
    assert cut.startswith('At 7 clients, column "heat"') and cut.endswith("This site may be one of those.")


@pytest.mark.parametrize(
    "warning",
    [
        '"{}" has cells far from all others. Its own terminal says how they were read.',
        '1 client has no test rows, and so no score: "{}".',
        'There are warnings about the files of "{}", on their own terminals.',
        'At "{}", the target "y" has the values "1" and "2", where the other clients have "0" and "1". Fix.',
    ],
)
def test_a_warning_about_one_site_goes_to_that_site_alone(warning):
    warnings = [warning.format(name) for name in NAMES[:2]]
    kept = "The server keeps 1 more warning that may concern other sites."
    assert warnings_for("Aldgate", warnings) == [warnings[0], kept]


def test_a_warning_that_quotes_a_hidden_name_as_a_value_stays_on_the_server():
    coding = 'At "Aldgate", column "from" has the values "x" and "y", where the other clients have "Camden".'
    assert warnings_for("Aldgate", [coding], open_sites=["Camden"]) == [coding]
    assert "Camden" not in warnings_for("Aldgate", [coding])[0]


def test_text_of_no_known_form_stays_on_the_server():
    warnings = ["data/brixton.csv, line 3: skipped.", 'Only test rows have the class "rare", so it is wrong.']
    assert warnings_for("Aldgate", warnings) == [
        "At some client, test rows have a class that the model cannot predict.",
        "The server keeps 1 more warning that may concern other sites.",
    ]
