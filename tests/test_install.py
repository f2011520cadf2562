"""The package as users get it: outside the checkout, beside a `graph.py` of their own."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import UV

ROOT = Path(__file__).parent.parent

pytestmark = [pytest.mark.install, pytest.mark.timeout(900), pytest.mark.skipif(not UV, reason="needs uv")]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_signoff_runs_the_demo(tmp_path, source):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("git", "clone", "--quiet", ROOT, "clone", cwd=tmp_path)
        run(UV, "build", "--quiet", "--out-dir", tmp_path, cwd=tmp_path / "clone")
        (requirement,) = tmp_path.glob("*.whl")
    run(UV, "venv", "--quiet", "--python", sys.executable, "env", cwd=tmp_path)
    run(UV, "pip", "install", "--quiet", "--python", "env", requirement, cwd=tmp_path)
    (work := tmp_path / "work").mkdir()
    (work / "graph.py").write_text("raise SystemExit('the wrong graph')")

    shown = run(tmp_path / "env" / "bin" / "signoff", "demo", cwd=work)

    assert "67" in shown and "scripted" in shown.lower()
    assert [path.name for path in work.iterdir()] == ["graph.py"]
    (package,) = tmp_path.glob("env/lib/*/site-packages/signoff")
    assets = {path.suffix for path in (package / "inbox").rglob("*")}
    assert {".html", ".css", ".js"} <= assets and (package / "py.typed").exists()
