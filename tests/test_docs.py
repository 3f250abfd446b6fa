"""The manual's links lead somewhere, and its commands are ones that evenstep takes."""

import re
import shlex

import pytest

from evenstep import flags
from tests.harness import ROOT, quick_run
from tests.samples import write_photos

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def commands_in(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", "")
    for line in re.findall(
        r"^(?:python main\.py|evenstep|srun evenstep) (.*?)(?: \.\.\..*| > .*)?$", blocks, re.MULTILINE
    ):
        yield shlex.split(line, comments=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_commands_and_flags_exist(page):
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor
    for words in commands_in(page):
        flags.parse(*flags.split_command(words))
    known = {name for command in flags.COMMANDS.values() for name in command.options}
    known |= {"help", "helpfull", "flagfile", "undefok", "verbosity", "gpus"}
    assert {name.removeprefix("no") for name in re.findall(r"`--(\w+)", text) if name not in known} <= known


@pytest.mark.slow
def test_the_readmes_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("photos", "test_photos")):
        write_photos(tmp_path / name, {"ant": 20, "bee": 20}, seed)
    for words in commands_in(ROOT / "README.md"):
        quick_run(*words)
    page = (tmp_path / "results.html").read_text()
    assert (tmp_path / "a.tflite").exists() and page.count('<figure class="right"') > page.count(
        '<figure class="wrong"'
    )
