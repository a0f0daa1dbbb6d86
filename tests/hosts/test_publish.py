"""publish.py, with a stand-in for llama.cpp's programs that answers at once."""

import json
import math
import shutil
import sys
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pytest

import publish
from chart import draw
from rig import Rig
from tables import GRAPHS, SPEED, TABLES

DOCS = Path(__file__).parents[2] / "docs"
RATES = {"ours.so": 3000.0, "upstream.so": 1200.0}


def answer(rig, program, *words, on_cpu=False, may_fail=False):
    rate, option = RATES[rig.library.name], dict(pairwise(words))
    if "--list-devices" in words:
        return b"Available devices:\n  Vulkan0: Some GPU (geist-vk 9.9.9) (100 MiB, 90 MiB free)\n"
    if program == "./llama-bench":
        rate /= 2 if "GGML_VK_DISABLE_F16" in rig.env else 1
        samples = [1.0] * (int(option["-r"]) // 2) + [rate] * (int(option["-r"]) // 2)
        sizes = product(option["-p"].split(","), option["-n"].split(","))
        return json.dumps([{"n_prompt": int(p), "n_gen": int(n), "samples_ts": samples} for p, n in sizes]).encode()
    if program == "./llama-batched-bench":
        return f'\n{{"speed_tg": 1.0}}\n{{"speed_tg": {rate}}}\n'.encode()
    if program == "./graphs":
        accepted = [label for label in GRAPHS if label != "vae" or rig.library.name == "ours.so"]
        return "".join(f"{label}  {6000 / rate} ms, median of 3\n" for label in accepted).encode()
    return np.float32([1.0 if on_cpu else 1.1]).tobytes()


@pytest.fixture
def command(tmp_path, monkeypatch):
    shutil.copy(DOCS / "performance.md", tmp_path)
    for name in RATES:
        (tmp_path / name).write_text(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Rig, "run", answer)
    monkeypatch.setattr(Rig, "model_file", lambda rig, name, layers=None: rig.folder / f"{name}.gguf")

    def run(*options):
        places = ["--docs=.", "--folder=.", "--store=figures.json"]
        monkeypatch.setattr(sys, "argv", ["publish.py", "ours=ours.so", "upstream=upstream.so", *places, *options])
        return publish.main()

    return run


def test_the_published_tables_and_chart_are_what_the_command_writes():
    page = (DOCS / "performance.md").read_text()
    assert [table.name for table in TABLES if table.write(page, table.read(page)) != page] == []
    assert draw(SPEED.read(page)) == (DOCS / "speed.svg").read_text()


def test_pieces_go_on_from_each_other_and_the_last_writes_the_page(command, tmp_path):
    before = (DOCS / "performance.md").read_text()
    assert [command("--minutes=0"), command("--minutes=0")] == [publish.UNFINISHED] * 2
    assert [key.split()[:3] for key in json.loads((tmp_path / "figures.json").read_text())] == [
        ["graphs", graph, name] for name in ("ours", "upstream") for graph in ("dit", "dit+flash")
    ]
    assert (tmp_path / "performance.md").read_text() == before

    assert command("--models-at-once=5") == 0
    page = (tmp_path / "performance.md").read_text()
    row = SPEED.rows[0]
    assert SPEED.read(page)[row] == {"ours": 3000, "upstream": 1200, "cuda": SPEED.read(before)[row]["cuda"]}
    assert [table.name for table in TABLES if list(table.read(page)) != table.rows] == []
    assert "Measured on Some GPU (geist-vk 9.9.9)." in page
    for line in ["F16 | 1,500 | 600 | 2.50 |", "| 64 | 3,000 | 1,200 | 2.50 |", "| unet | 2.00 | 5.00 | 2.50 |"]:
        assert line in page
    assert "| vae | 2.00 | none |  |" in page
    assert "| glm4.7-flash | 1.0e-2 | 1.0e-2 |" in page
    assert ">3,000<" in (tmp_path / "speed.svg").read_text()


def test_another_build_is_measured_anew(command, tmp_path, monkeypatch):
    assert command() == 0
    (tmp_path / "ours.so").write_text("rebuilt")
    monkeypatch.setitem(RATES, "ours.so", 2400.0)
    assert command() == 0
    assert {figures["ours"] for figures in SPEED.read((tmp_path / "performance.md").read_text()).values()} == {2400}


def test_no_page_is_written_when_geist_vk_gives_no_result(command, tmp_path, monkeypatch):
    monkeypatch.setitem(RATES, "ours.so", math.nan)
    with pytest.raises(SystemExit, match="no result"):
        command()
    assert not (tmp_path / "speed.svg").exists()
