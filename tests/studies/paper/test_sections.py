import pytest

from evenfed.studies.paper.experiments import jobs_for
from evenfed.studies.paper.recipes import RECIPES
from evenfed.studies.paper.results import SetResults
from evenfed.studies.paper.runs import Outcome, Setup
from evenfed.studies.paper.views import cautions, page, pictures, sections


def section_of(experiment, outcome, name="synthetic"):
    """The experiment's section, as rows of text and findings, when `outcome` makes up each job's result."""
    jobs = jobs_for(Setup(RECIPES[name], (experiment,), name))
    results = SetResults(jobs, [outcome(job) for job in jobs], 0)
    (section,) = sections(results).values()
    rows = [[cell.text for cell in row] for row in section.table.rows]
    return rows, " ".join([*cautions(results), *section.findings])


def figures(pooled, worst10, variance):
    return {"pooled": pooled, "mean": pooled, "worst10": worst10, "best10": 100, "variance": variance}


def test_the_papers_figures_are_judged_by_the_range_of_our_seeds():
    def outcome(job):
        q, seed = job.method.q, job.seed
        return Outcome(figures(78 + seed, 15 + 14 * q + seed, 600 + 10 * seed - 150 * q))

    rows, findings = section_of("fairness", outcome)
    assert rows[0] == ["q = 0", "80.0 ± 1.6", "80.0 ± 1.6", "17.0 ± 1.6", "100.0 ± 0.0", "620 ± 16"]
    assert "-150 (lower in 5 of 5 seeds), the worst tenth by +14.0 points (higher in 5)" in findings
    assert findings.endswith(
        "7 of the paper's 8 figures lie within the range of our seeds. "
        "Outside it: variance at q = 0 (724; ours 600 to 640)."
    )


def test_a_seed_that_diverged_is_counted_and_left_out():
    def outcome(job):
        failed = job.method.q and job.seed == 4
        return Outcome(failure="diverged") if failed else Outcome(figures(job.seed, 0, 0))

    rows, findings = section_of("fairness", outcome)
    assert (rows[0][1], rows[2][1]) == ("2.0 ± 1.6", "1.5 ± 1.3")
    assert "diverged in 1 of 5 seeds" in findings and "0 of 4 seeds" in findings


@pytest.mark.parametrize("name", ["synthetic", "adult", "omniglot"])
def test_a_set_on_which_every_run_diverged_is_still_shown(name):
    jobs = jobs_for(Setup(RECIPES[name], RECIPES[name].experiments, name))
    results = SetResults(jobs, [Outcome(failure="diverged")] * len(jobs), 0)
    text = page([results], {"skipped": [], "command": ""})
    assert "diverged in 5 of 5 seeds" in text and "nan" not in text.split("<main>")[1].lower()
    assert len(pictures(results)) == 3 * (name == "synthetic")


def test_the_sweep_chooses_by_validation_rows_within_one_point():
    def outcome(job):
        q = job.method.q
        return Outcome(test=figures(80, 0, 500 + q), validation=figures(80 - q / 2, 0, 500 - q))

    assert "Here that is q = 2;" in section_of("sweep", outcome)[1]


def test_histograms_count_every_client_once_with_100_in_the_last_bin():
    scores = {"a": 0.0, "b": 69.99999999999, "c": 90.0, "d": 100.0}
    rows, _ = section_of("histograms", lambda job: Outcome(scores=scores))
    assert [row[:2] for row in rows] == [
        ["0 to 10", "1.0 ± 0.0"], ["70 to 80", "1.0 ± 0.0"], ["90 to 100", "2.0 ± 0.0"],
    ]  # fmt: skip


def test_the_leading_solver_is_named_from_its_last_overtaking():
    curves = {"qfedavg": {1: 10, 2: 30, 5: 40, 10: 50}, "qfedsgd": {1: 20, 2: 25, 5: 45, 10: 53}}
    _, findings = section_of("efficiency", lambda job: Outcome(curve=curves[job.method.algorithm]))
    assert "q-FedSGD is ahead from round 5 on, and by 3.0 points" in findings


def test_on_adult_the_papers_q_stands_beside_uniform_weights():
    rows, _ = section_of("afl", lambda job: Outcome({"pooled": 80}, scores={"Doctorate": 70}), "adult")
    beside = {rows[place - 1][0]: row[2] for place, row in enumerate(rows) if row[0].strip() == "paper"}
    assert beside == {"q = 0": "69.9", "q = 2, uniform": "74.4", "AFL": "73.0"}
