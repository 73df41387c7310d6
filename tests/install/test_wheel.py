"""The package as users get it. Its dependencies come from this environment, as tests reach no registry."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PACKED = ("core", "selectors", "integrations", "pyproject.toml", "README.md")
SEARCH = """
import httpx, rolecast
from rolecast.testing import Provider

assert "bare" in rolecast.__file__
prices = {"weak": rolecast.Price(1, 1), "strong": rolecast.Price(9, 9)}
with Provider(lambda request: request.model, prices=prices) as provider, httpx.Client() as client:
    def agent(question):
        body = {"model": "weak", "messages": [{"role": "user", "content": question}]}
        reply = client.post(provider.base_url + "/chat/completions", json=body)
        return reply.json()["choices"][0]["message"]["content"]
    dataset = [(f"q{number}", "strong") for number in range(8)]
    models = [provider.model(name) for name in prices]
    result = rolecast.optimize(agent, dataset=dataset, models=models, score="exact", budget=1)
    result.report("report.html")
    with rolecast.use(result.export("combo.yaml", result.best)):
        print(agent("deployed"), result.best.score)
"""


def run(*command, **options):
    return subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)


def base_dependencies(name="rolecast", extras=(), found=None):
    found = {} if found is None else found
    for needed in map(Requirement, distribution(name).requires or ()):
        wanted = not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in ("", *extras))
        if wanted and needed.name not in found:
            found[needed.name] = distribution(needed.name)
            base_dependencies(needed.name, needed.extras, found)
    return found.values()


def bare_python(folder, source):
    """An environment with rolecast from `source`, its base dependencies and nothing else."""
    venv.create(folder / "bare", symlinks=os.name != "nt")
    place = {"base": str(folder / "bare"), "platbase": str(folder / "bare")}
    packages = Path(sysconfig.get_path("purelib", "venv", place))
    for dependency in base_dependencies():
        for top in {file.parts[0] for file in dependency.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(dependency.locate_file(top))
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--ignore-installed")
    run(sys.executable, "-m", "pip", "install", *offline, "--prefix", folder / "bare", source, check=True)
    return Path(sysconfig.get_path("scripts", "venv", place), "python")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    for name in PACKED:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, folder)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
        run("git", *command.split(), cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def from_wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=clone, check=True)
    return bare_python(folder, next(folder.glob("*.whl")))


def test_a_built_wheel_runs_a_search_on_the_base_install(from_wheel):
    done = run(from_wheel, "-c", SEARCH)
    assert done.stdout == "strong 1.0\n", done.stderr


def test_a_git_url_runs_a_search(clone, tmp_path):
    done = run(bare_python(tmp_path, f"git+{clone.as_uri()}"), "-c", SEARCH)
    assert done.stdout == "strong 1.0\n", done.stderr


@pytest.mark.parametrize(
    ("code", "extra"),
    [
        ("from rolecast_langgraph import optimize_graph", "langgraph"),
        ("from rolecast_autogen import optimize_team", "autogen"),
        ("from rolecast_openai_agents import optimize_agent", "openai-agents"),
        ("rolecast.optimize(str, dataset=[(1, 1)], models={'a': ['m']}, score='exact', executor='ray')", "ray"),
        (
            "rolecast.optimize(str, dataset=[(1, 1)], models={'a': ['m']}, score='exact', selector='bayesian')",
            "bayesian",
        ),
    ],
)
def test_a_missing_extra_names_its_install_command(from_wheel, code, extra):
    last_line = run(from_wheel, "-c", f"import rolecast; {code}").stderr.splitlines()[-1]
    assert "MissingExtra" in last_line
    advised = shlex.split(last_line.partition("pip install ")[2])
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"][extra]
    assert set(map(Requirement, advised)) == set(map(Requirement, declared)), "rolecast itself isn't on PyPI"
