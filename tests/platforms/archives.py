"""What the tests of every system's archive share."""

import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
RAN = re.compile(r"geist-vk: [1-9]\d* graphs ran on geist-vk, no fallbacks")


def run(*command, status=0, cwd=None, **env):
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in env.items()},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=900,
    )
    assert status in (None, done.returncode), f"status {done.returncode}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done


def unpack(folder, system, extension, into):
    """Checks an archive's sum and its notices, and gives the folder that comes out of it."""
    name = f"geist-vk-{VERSION}-{system}"
    assert run("sha256sum", "--check", f"{name}{extension}.sha256", cwd=folder).stdout == f"{name}{extension}: OK\n"
    shutil.unpack_archive(folder / f"{name}{extension}", into)
    assert [path.name for path in into.iterdir()] == [name]
    docs = into / name / "share/doc/geist-vk"
    assert (docs / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    notices = (docs / "THIRD-PARTY-NOTICES.txt").read_text()
    holders = ["ash ", "Advanced Micro Devices", "Khronos Group", "GCC-exception"]
    holders += ["windows-sys ", "winpthreads"] if system.startswith("windows") else []
    assert [holder for holder in holders if holder not in notices] == []
    return into / name
