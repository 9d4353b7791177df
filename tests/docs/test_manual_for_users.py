"""The tutorial and the references of the command line and of Python, as a reader would use them."""

import re
import shutil
from pathlib import Path

import pytest
import typer
from manual import PROJECT, blocks, page

from rootpval.cli import execute
from rootpval.cli.commands import app


def value(label, text):
    found = re.search(rf"^  {label}  +([\d.]+)", text, re.MULTILINE)
    return found and float(found[1])


def test_the_tutorial_gives_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(PROJECT / "data", tmp_path / "data"))
    Path("search.toml").write_text(*blocks("tutorial.md", "toml"))
    sessions = blocks("tutorial.md", "console")
    assert sessions
    for session in sessions:
        command, _, shown = session.partition("\n")
        arguments = command.removeprefix("$ rootpval ").split()
        assert execute(arguments) == 0
        printed = capsys.readouterr().out
        if arguments[0] in ("run", "check"):
            assert value("observed", printed) == pytest.approx(value("observed", shown), rel=1e-4)
            assert value("z", printed) == pytest.approx(value("z", shown), abs=0.1)
        else:
            assert set(shown.splitlines()) - {"..."} <= set(printed.splitlines())
    assert Path("search_tail.png").read_bytes().startswith(b"\x89PNG")


def test_the_python_examples_run(tmp_path, monkeypatch):
    shutil.copytree(PROJECT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks("python.md", "python")), names)
    fit = names["fit"]
    assert abs(fit.values["n_sig"] - 60) < 3 * fit.merrors["n_sig"].upper
    assert names["result"].z == pytest.approx(names["result"].z_asymptotic, abs=0.2)


def test_the_reference_has_every_command_and_option():
    text = page("commands.md")
    for name, command in typer.main.get_command(app).commands.items():
        assert f"`rootpval {name} " in text
        for spelling in (spelling for parameter in command.params for spelling in parameter.opts):
            assert not spelling.startswith("-") or f"`{spelling}" in text


def test_the_readme_gives_what_it_shows(tmp_path, monkeypatch, capsys):
    shutil.copytree(PROJECT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    command, _, shown = blocks("../README.md", "console")[0].partition("\n")
    assert execute(command.partition("&& rootpval ")[2].split()) == 0
    printed = capsys.readouterr().out
    assert value("observed", printed) == pytest.approx(value("observed", shown), rel=1e-4)
    assert value("z", printed) == pytest.approx(value("z", shown), abs=0.05)
    names = {}
    exec(*blocks("../README.md", "python"), names)
    assert names["result"].z == pytest.approx(value("z", printed), abs=1e-3)
