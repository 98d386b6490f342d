"""The manual's links lead somewhere, its commands parse, and its reference follows the code."""

import collections
import contextlib
import functools
import io
import itertools
import re
import runpy
import shlex
from pathlib import Path

import pytest

from roberta_jax import InputError
from roberta_jax.cli.arguments import TAKES_OVERRIDES, build_parser, split_overrides
from roberta_jax.configs import sweeps
from roberta_jax.configs.meanings import GROUPS
from roberta_jax.runs.config import names_file, preset_names, resolve_settings, task_option

ROOT = Path(__file__).parents[1]
PAGES = ("README.md", "CHANGELOG.md", "docs/*.md", "benchmarks/*.md")
SOURCE_FOLDERS = ("roberta_jax", "configs", "launch", "benchmarks", "examples", "docs", "tests")

FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r'(?:\]\(|\b(?:src|href)="|^\[[^\]]+\]: )([^\s)"]+)', re.MULTILINE)
PROGRAM = re.compile(r"""(?:(?:^|[\s/"'(])roberta-jax|-m roberta_jax) +(?=[a-z-])""")


def files(*patterns):
    return [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def read(path):
    return path.read_text(encoding="utf-8")


def assert_none(problems):
    if problems := "\n".join(problems):
        pytest.fail(problems.replace(f"{ROOT}/", ""), pytrace=False)


@functools.cache
def anchors(page):
    """As GitHub makes them from the headings."""
    seen, found = collections.Counter(), set()
    for heading in re.findall(r"^#+ (.+)", FENCED.sub("", read(page)), re.MULTILINE):
        text = re.sub(r"\]\(.*?\)", "", heading).strip().lower()
        slug = re.sub(r"[^\w -]", "", text).replace(" ", "-")
        found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
        seen[slug] += 1
    return found


def leads_somewhere(link, start):
    """`start` is the page that has the link."""
    name, _, anchor = link.partition("#")
    target = start.parent / name if name else start
    if anchor and target.suffix == ".md" and target.exists():
        return anchor in anchors(target.resolve())
    return target.exists()


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", read(page)))
    relative = [link for link in LINK.findall(prose) if not re.match(r"\w+:", link)]
    return [link for link in relative if not leads_somewhere(link, page)]


def shell_lines(text):
    for language, block in FENCED.findall(text):
        for line in map(str.strip, block.replace("\\\n", " ").splitlines()):
            is_typed = language in ("sh", "bash") or (language == "console" and line[:2] == "$ ")
            if is_typed and not line.startswith("#"):
                yield line


def commands(text):
    """The words after each `roberta-jax`, up to a pipe, a redirection or a comment."""
    for line in shell_lines(text):
        for start in PROGRAM.finditer(line):
            before, rest = line[: start.end()], line[start.end() :]
            if " # " in before:
                continue
            if before.count('"') % 2:  # Another program's argument.
                rest = rest.partition('"')[0]
            rest = re.sub(r"\$\w+|\$\{.*?\}|\$\(.*?\)", "1", rest)  # Any flag takes a 1.
            words = shlex.shlex(re.sub(r" \d>", " >", rest), posix=True, punctuation_chars=True)
            words.whitespace_split = True
            yield [*itertools.takewhile(lambda word: not re.fullmatch("[|&;<>()]+", word), words)]


parser = functools.cache(build_parser)


@functools.cache
def preset_keys():
    return {key for name in preset_names() for key in resolve_settings(name).values}


def parsed(words):
    """None for `--help` and `--version`."""
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            return vars(parser().parse_args(words))
    except SystemExit as stop:
        if stop.code:
            raise InputError(printed.getvalue().splitlines()[-1]) from None
        return None


def check_command(words):
    if words[0] == "launch" and "--" in words:
        cut = words.index("--")
        parsed(words[:cut])
        words = words[cut + 1 :]
    words, overrides = split_overrides(words)
    if (given := parsed(words)) is None:
        return
    if overrides and given["command"] not in TAKES_OVERRIDES:
        raise InputError("it takes no --config.KEY.")
    if "spec" in given and not (given["spec"] in sweeps.VARIANTS or names_file(given["spec"])):
        raise InputError("there is no such sweep.")
    check_keys(given.get("config") or given.get("task"), overrides)


def check_keys(config, overrides):
    if config and not names_file(config):
        task_option(config).overridden(overrides)
    elif config and config.startswith("examples/"):
        resolve_settings(ROOT / config, overrides)
    # The config is the reader's file or the model's, so it may have the keys of any preset.
    elif unknown := {re.sub(r"^stages\.[\w-]+\.", "", key) for key in overrides} - preset_keys():
        raise InputError(f"no preset has {min(unknown)}.")


def wrong_commands(text):
    for words in commands(text):
        try:
            check_command(words)
        except InputError as error:
            yield f"roberta-jax {shlex.join(words)}: {error}"


def test_the_reference_is_up_to_date():
    pages = runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]()
    assert_none(
        f"{path} is outdated; run `make docs`." for path in pages if read(path) != pages[path]
    )


def test_every_key_has_one_meaning():
    explained = [key for group in GROUPS.values() for key in group]
    only_in_files = {"stages", "task_class"}
    assert sorted(explained) == sorted(preset_keys() | only_in_files), "See configs/meanings.py."


def test_every_link_leads_somewhere():
    assert_none(f"{page}: {link}" for page in files(*PAGES) for link in broken_links(page))


def test_every_page_that_the_source_names_exists():
    patterns = [f"{folder}/**/*.{kind}" for folder in SOURCE_FOLDERS for kind in ("py", "ipynb")]
    assert_none(
        f"{path}: {link}"
        for path in files(*patterns, "Makefile", "*.py", "*.toml")
        for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", read(path))
        if not leads_somewhere(link, ROOT / "README.md")
    )


def test_every_command_parses():
    assert_none(f"{page}: {x}" for page in files(*PAGES) for x in wrong_commands(read(page)))


def test_broken_links_are_found(tmp_path):
    (tmp_path / "b.md").write_text("# [One](a.md), `two`\n## Same\n## Same\n```sh\n# Code\n```\n")
    good = ["b.md", "b.md#one-two", "b.md#same-1", "#top", "https://example.org/absent"]
    bad = ["c.md", "b.md#code", "b.md#same-2", "#same"]
    links = " ".join(f"[a\nlink]({link})" for link in good + bad)
    (tmp_path / "a.md").write_text(f"# Top\n{links} `[code](absent)`\n")
    assert broken_links(tmp_path / "a.md") == bad


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("roberta-jax train", "invalid choice"),
        ("echo 'a | b' | .venv/bin/roberta-jax predict run --top 3 2> log", "arguments: --top 3"),
        ("python -m roberta_jax export run", "required: --out"),
        ("X=1 roberta-jax plan \\\n  --config pretrain:huge", "no preset 'pretrain:huge'"),
        ("roberta-jax settings tag --config.data.regression=true", "Unknown config key"),
        ("roberta-jax settings my.py --config.stages.long.train.step=9", "has train.step."),
        ('xpk --command "exec roberta-jax sweep glew --data a --workdir b"', "no such sweep"),
        ("roberta-jax report runs --config.seed=1", "takes no --config.KEY"),
        ("roberta-jax launch slurm --nodes 1 --gpus-per-node 1 --time 9 -- chek", "invalid choice"),
    ],
)
def test_wrong_commands_are_found(line, problem):
    (found,) = wrong_commands(f"```console\n$ {line}\nroberta-jax prints this\n```\n")
    assert problem in found
