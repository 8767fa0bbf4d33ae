import re
import shlex

import pytest

from evenfed import InputError
from evenfed.options import DataOptions, TrainOptions, sort_keywords
from evenfed.options.command import command_line


def test_text_from_flags_and_values_from_python_give_the_same_options():
    typed = sort_keywords(
        {"q": "2", "rounds": "1e3", "drop": "a, b", "set": ["t=1"]}, DataOptions, TrainOptions
    )
    passed = sort_keywords(
        {"q": 2, "rounds": 1000, "drop": ["a", "b"], "set": {"t": "1"}}, DataOptions, TrainOptions
    )
    assert typed == passed and typed[1].rounds == 1000


def test_a_negative_flag_is_a_keyword_too():
    assert sort_keywords({"no_personalize": True}, TrainOptions)[0].personalize is False


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"q": -1}, "--q must be at least 0"),
        ({"lr": 0}, "--lr must be above 0"),
        ({"lr": "nan"}, "--lr must be a finite number"),
        ({"rounds": 2.5}, "--rounds must be a whole number"),
        ({"weighting": "unifrom"}, '"uniform"'),
        ({"set": 3}, '--set takes NAME=VALUE, not "3"'),
        ({"max_dorp": 1}, '"max_drop"'),
    ],
)
def test_a_bad_value_is_named_with_its_remedy(keywords, message):
    with pytest.raises(InputError, match=re.escape(message)):
        sort_keywords(keywords, TrainOptions)


def test_the_command_that_repeats_a_job_survives_a_shell():
    groups = DataOptions(client="my site's", drop=("a", "b")), TrainOptions(q=2, personalize=False)
    words = ["my file.csv", "--client", "my site's", "--drop", "a,b", "--q", "2.0", "--no-personalize"]
    assert shlex.split(command_line("train", "my file.csv", *groups)) == ["evenfed", "train", *words]
    assert command_line("train", "x.csv", TrainOptions(model=object())) is None
