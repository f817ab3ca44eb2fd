"""Every example in the manual runs, and prints what the page says. contributing.md has the rules."""

import linecache
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FENCE = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
RUNNABLE = [page for page in PAGES if re.search(r"^```(python|console)$", page.read_text(), re.MULTILINE)]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def prose_of(page):
    return FENCE.sub("", page.read_text())


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def assert_printed(printed, expected, example):
    def trimmed(text):
        return "\n".join(line.rstrip() for line in text.strip().splitlines())

    pattern = ".*".join(re.escape(piece.strip()) for piece in trimmed(expected).split("..."))
    assert re.fullmatch(pattern, trimmed(printed), re.DOTALL), (
        f"{example}\nprinted:\n{printed}\nnot:\n{expected}"
    )


def run_console(block):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for step in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        command, _, expected = step.partition("\n")
        done = subprocess.run(
            command,
            shell=True,
            env=os.environ | {"PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        printed = done.stdout.decode()
        assert "Traceback" not in printed, printed
        assert done.returncode in (0, 1) or "Error" in expected, f"{command}\n{printed}"
        assert_printed(printed, expected, command)


@pytest.mark.parametrize("page", RUNNABLE, ids=name_of)
def test_the_examples_on_a_page_run_as_shown(page, cli, capsys, monkeypatch, tmp_path):
    if page.name == "README.md":
        assert cli("demo", "--out", ".").exit_code == 0
    module = type(sys)("example")
    monkeypatch.setitem(sys.modules, "example", module)
    monkeypatch.delitem(sys.modules, "features", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    text, last_python = page.read_text(), None
    for block in FENCE.finditer(text):
        language, title, body = block.groups()
        if title:
            name, continued, _ = title.partition(" (continued)")
            with Path(name).open("a" if continued else "w") as file:
                file.write(body)
        elif language == "python":
            capsys.readouterr()
            padding = "\n" * (text.count("\n", 0, block.start()) + 1)
            # As with a notebook's cell, the block's source can be looked up, which a rule needs for speed.
            source, name = padding + body, f"{page}:{len(padding)}"
            monkeypatch.setitem(linecache.cache, name, (len(source), None, source.splitlines(True), name))
            exec(compile(source, name, "exec"), vars(module))
            last_python = block
        elif language == "text" and last_python and not text[last_python.end() : block.start()].strip():
            assert_printed(capsys.readouterr().out, body, last_python[3])
        elif language == "console":
            run_console(body)


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("[AC]*.md")], ids=name_of)
def test_every_link_leads_to_a_file_and_its_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
