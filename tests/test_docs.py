"""The docs' examples. A `py` block is a sketch that needs a long run; a `python` block runs as it stands."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

import locomotion
from locomotion.cli import app
from locomotion.training.config_file import parse_override

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    found = ((page, re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)) for page in PAGES)
    return [pytest.param(texts, id=page.stem) for page, texts in found if texts]


@pytest.mark.parametrize("texts", blocks("python"))
@pytest.mark.usefixtures("single_core")
def test_python_examples_run(texts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(texts), names)
    assert "locomotion" in names


@pytest.mark.parametrize("texts", blocks("toml"))
def test_config_examples_are_valid(texts):
    for text in texts:
        assert locomotion.load_config("prosthetics", tomllib.loads(text)) != locomotion.load_config("prosthetics")


def test_commands_have_those_options_and_keys():
    lines = [line for page in PAGES for line in re.findall(r"^locomotion .*", page.read_text(), re.MULTILINE)]
    assert len(lines) > 10
    for line in lines:
        _, name, *arguments = shlex.split(line, comments=True)
        given = typer.main.get_command(app).commands[name].make_context(name, arguments).params
        if name == "train":
            locomotion.load_config(given["config"] or "prosthetics", dict(map(parse_override, given["settings"] or ())))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
