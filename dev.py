"""`python3 dev.py demo` and `python3 dev.py test`. Each sets up what it needs inside this folder."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
COMMANDS = {
    "demo": ["--no-default-groups", "signoff", "demo"],
    "test": ["pytest", "-n", "auto", "--maxprocesses", "4"],
}


def find_uv() -> str:
    """The machine's uv, or else one of this project's own."""
    own = ROOT / ".uv" / ("Scripts" if os.name == "nt" else "bin")
    if found := shutil.which("uv") or shutil.which("uv", path=own):
        return found
    print("Installing uv into .uv/", file=sys.stderr)
    venv.create(own.parent, with_pip=True)
    subprocess.run([own / "python", "-m", "pip", "install", "--quiet", "uv"], check=True)
    return str(own / "uv")


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036  (this file must tell an older Python so)
        sys.exit("Signoff needs Python 3.11 or later.")
    name, *arguments = sys.argv[1:] or [""]
    if name == "uv":
        return subprocess.call([find_uv(), *arguments], cwd=ROOT)
    if name not in COMMANDS:
        sys.exit("usage: python3 dev.py demo|test|uv [arguments]")
    command = [find_uv(), "run", "--python", sys.executable, *COMMANDS[name], *arguments]
    with subprocess.Popen(command, cwd=ROOT) as child:
        while True:
            try:
                return child.wait()
            except KeyboardInterrupt:  # the child got it too, and decides
                continue


if __name__ == "__main__":
    sys.exit(main())
