"""--help fits a screen, and hides no flag."""

import re

import pytest

from tests.commands_page import commands

FLAGS = {
    name: {flag.split()[0]: text for records in sections.values() for flag, text in records if flag[0] == "-"}
    for name, _, sections in commands()
}


@pytest.mark.parametrize("name", FLAGS)
def test_help_fits_a_screen_and_names_every_flag(name, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    shown = cli(*name.split()[1:], "--help").out
    assert len(shown.splitlines()) <= 40 and max(map(len, shown.splitlines())) <= 80
    assert FLAGS[name].keys() - {"--help"} <= set(re.findall(r"--[\w-]+", shown))


@pytest.mark.parametrize("name", [name for name in FLAGS if "--help-all" in FLAGS[name]])
def test_help_all_explains_every_flag_without_the_arguments(name, cli):
    done = cli(*name.split()[1:], "--help-all")
    shown = "".join(done.out.split())
    assert done.status == 0
    assert [flag for flag, text in FLAGS[name].items() if "".join(text.split()) not in shown] == []


def test_train_leads_with_the_columns_to_name(cli):
    explained = re.findall(r"^  (--[\w-]+)", cli("train", "--help").out, re.MULTILINE)
    assert explained[:3] == ["--client", "--target", "--drop"] and len(explained) < 10
