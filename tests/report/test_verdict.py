import numpy as np

from tests.report.summaries import candidate, run_summary

TRIED = [candidate(0.0, chosen=True), candidate(1.0)]


def test_the_first_three_points_give_the_skill_who_is_behind_and_what_changed():
    skill, who, fix = run_summary([90, 90, 90, 50], baseline=[90, 90, 90, 30], q=1.0)["verdict"]
    assert skill == (
        "At predicting the target, the logistic model is clearly better than guessing: accuracy averages "
        "80.0% over 4 clients, against 25.0% for always answering a client's commonest class."
    )
    assert who.startswith('Client "c3" is clearly behind. The worst client scores 50.0% (95% interval')
    assert "the spread between clients is real: sampling noise makes up about" in who
    assert fix == (
        "Compared with plain federated training (q = 0), the mean improved by 5.0 points and the worst "
        "client improved by 20.0 points; no client is clearly worse off. All of the change came from q = 1."
    )


def test_a_model_that_only_guesses_is_said_to_in_the_first_sentence_with_the_base_rate():
    summary = run_summary([99, 98, 80], guess=[99, 98, 80])
    assert summary["verdict"][0] == (
        "At predicting the target, the logistic model is no better than guessing: accuracy averages 92.3% "
        "over 3 clients, against 92.3% for always answering a client's commonest class, and the gap of "
        'client "c2" is only its base rate.'
    )
    assert summary["uncertainty"]["base_rate"] == ["c2"]
    assert summary["verdict"][1].endswith("is real, but mostly their base rates.")
    assert "is not clearly better than" in run_summary([99, 98, 81], guess=[99, 98, 80])["verdict"][0]


def test_a_skilled_models_gap_is_the_base_rate_only_where_it_mends_its_usual_share():
    guess = [900, 900, 900, 500]
    halves = run_summary([950, 950, 950, 750], 1000, guess=guess)
    assert halves["verdict"][1].startswith(
        'Client "c3" is clearly behind, but the gap of client "c3" is only its base rate.'
    )
    for right, guessed in ((520, guess), (750, [900] * 4)):
        summary = run_summary([950, 950, 950, right], 1000, guess=guessed)
        assert (summary["uncertainty"]["behind"], summary["uncertainty"]["base_rate"]) == (["c3"], [])


def test_a_small_unlucky_client_is_not_named():
    said = run_summary([80, 81, 79, 2], [100, 100, 100, 5], baseline=[80, 81, 79, 4])["verdict"]
    assert "may be only sampling noise" in said[1]
    assert "got worse by 39.0 points (within noise)" in said[2]
    assert "c3" not in " ".join(said)


def test_harmed_clients_are_named_with_the_hardest_hit_first():
    said = run_summary([70, 60, 90, 95], baseline=[90, 90, 60, 95], q=2.0)["verdict"]
    assert 'clients "c1" and "c0" are clearly worse off.' in said[2]


def test_the_change_is_split_between_q_and_personal_models():
    said = run_summary(
        [90, 80], baseline=[80, 50], shared=[78, 56], q=1.0, weighting="uniform", personalized=True
    )["verdict"]
    assert said[2].endswith(
        "By itself, q = 1 with equal weights for clients moved the mean by +2.0 points and the worst client "
        "by +6.0 points; personal models did the rest."
    )


def test_it_says_when_nothing_clearly_beats_q_0():
    said = run_summary([90, 80], baseline=[90, 80], candidates=TRIED)["verdict"]
    assert said[2].startswith("Nothing clearly beat")
    assert "no other q was tried" in run_summary([90, 80], baseline=[90, 80])["verdict"][2]
    personal = run_summary([95, 85], baseline=[90, 80], candidates=TRIED, personalized=True)["verdict"]
    assert personal[2].endswith("All of the change came from personal models.")


def test_it_names_who_would_do_better_alone():
    assert run_summary([60, 80], baseline=[60, 80], alone=[95, 81])["verdict"][-1] == (
        "Training alone would give a mean of 88.0%, and 81.0% for the worst client; "
        'client "c0" would clearly do better that way.'
    )


def test_many_clients_behind_are_counted_and_three_named():
    who = run_summary([30, 31, 32, 33, 34, *[90] * 35])["verdict"][1]
    assert who.startswith(
        'Clients "c0", "c1", "c2" and 2 more are clearly behind. The worst tenth scores 31.5%'
    )


def test_one_client_no_baseline_and_no_scores_are_each_said():
    assert "fairness cannot be judged" in run_summary([90])["verdict"][1]
    assert run_summary([90, 80])["verdict"][2].startswith("fedavg ran without a baseline")
    assert run_summary([0, 0], 0)["verdict"][0].endswith(
        "no score at any client, since a score needs test rows."
    )
    who = run_summary([9, 8, 0], np.array([10, 10, 0]))["verdict"][1]
    assert who.endswith("The figures leave out 1 client, since a score needs test rows.")
