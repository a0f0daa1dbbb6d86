"""A sample of llama.cpp's test-backend-ops for every op that we accept, on every kernel path, under validation."""

import os
import re
import subprocess
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cases import GRAPH_GROUPS, VERDICT, Case, OpRunner
from sampling import sample

LAYER = "VK_LAYER_KHRONOS_validation"
LAYER_SETTINGS = str(Path(__file__).parents[1] / "vk_layer_settings.txt")
COMPLAINT = re.compile(r"^.*(?:Validation (?:Error|Warning)|VUID-|SYNC-HAZARD|GEIST_VK_DISABLE).*$", re.MULTILINE)
SECONDS_PER_RUN = 1800
PROCESSES = min(4, len(os.sched_getaffinity(0)))

# Every op group belongs to the first family that matches its name.
FAMILIES = {
    "graphs": "|".join(f".*{group}" if group.startswith("_") else group for group in GRAPH_GROUPS),
    "products": "MUL_MAT.*",
    "attention": "FLASH_ATTN_EXT",
    "rows": ".*NORM.*|SOFT_MAX.*|SUM.*|MEAN|ARG.*|TOP_K.*|CUMSUM|SSM_.*|GATED_.*|RWKV.*|CONV_[23]D",
    "others": ".*",
}
# GEIST_VK_DISABLE, and the families whose kernels it changes.
PATHS = {
    "": tuple(FAMILIES),
    "int-dot": ("products",),
    "tuned": ("products", "attention", "rows"),
    "subgroups": ("attention", "rows"),
    "int64,small-storage": ("products", "others"),
    "fusion": ("graphs",),
    "f16": ("products",),
}
# Where the driver has no cooperative matrices, the first is the default path again.
LONG_FORM_PATHS = {"coopmat": ("products", "attention"), "replay": ("graphs",)}
# Other kinds of device: the settings that make this one like them, and the families to run.
DEVICES = {
    "few_registers": ({"GEIST_VK_TUNE": "registers=112"}, ("attention",)),
    "vulkan_1_2": ({"MESA_VK_VERSION_OVERRIDE": "1.2"}, ("products",)),
}
# Cases for each op group, with everything enabled and on the other paths.
COUNTS = {
    "MUL_MAT": (30, 4),
    "MUL_MAT_ID": (6, 2),
    "FLASH_ATTN_EXT": (6, 3),
    "GET_ROWS": (12, 1),
    "SET_ROWS": (8, 1),
    "CPY": (8, 1),
    "ROPE": (8, 1),
    "SOFT_MAX": (4, 2),
    "MUL_MAT_FUSION": (4, 2),
}
USUAL_COUNTS = (1, 1)
LONG_FORM_FACTOR = 12
DENSE_MODEL_OPS = {"GET_ROWS", "RMS_NORM", "MUL", "MUL_MAT", "ADD", "ROPE", "SET_ROWS", "FLASH_ATTN_EXT", "SWIGLU"}


def pytest_generate_tests(metafunc):
    if "family" in metafunc.fixturenames:
        paths = PATHS | (LONG_FORM_PATHS if metafunc.config.getoption("--long") else {})
        runs = [pytest.param(path, {}, family, id=f"{path}-{family}") for path in paths for family in paths[path]]
        for name, (settings, families) in DEVICES.items():
            runs += [pytest.param("coopmat", settings, family, id=f"{name}-{family}") for family in families]
        metafunc.parametrize(("disable", "settings", "family"), runs)


def family_of(op):
    return next(family for family, pattern in FAMILIES.items() if re.fullmatch(pattern, op))


@pytest.fixture(scope="module")
def accepted(llama_bin, library, env, tmp_path_factory):
    """The cases of each op group that both the device and the CPU backend accept, given GEIST_VK_DISABLE."""
    lister = tmp_path_factory.mktemp("ops") / "list_cases.so"
    subprocess.run(["cc", "-shared", "-fPIC", Path(__file__).with_name("list_cases.c"), "-o", lister], check=True)

    def list_accepted(disable):
        switches = {"GGML_BACKEND_PATH": str(library), "LD_PRELOAD": str(lister), "GEIST_VK_DISABLE": disable}
        status, out, err = OpRunner(llama_bin, env | switches).start("test", [], SECONDS_PER_RUN, subprocess.PIPE)
        assert status == 1 and "0/0 tests passed" in out, err[-4000:]
        groups = defaultdict(list)
        for note, op, params, _ in VERDICT.findall(out):
            if not note:
                groups[op].append(Case(op, params))
        return groups

    return list_accepted


def test_the_ops_of_dense_models_are_accepted(accepted):
    assert DENSE_MODEL_OPS - set(accepted("")) == set()


def test_a_sample_matches_the_cpu(accepted, llama_bin, library, env, long_form, disable, settings, family):
    cases = []
    for op, candidates in accepted(disable).items():
        if family_of(op) == family:
            count = COUNTS.get(op, USUAL_COUNTS)[bool(disable)]
            cases += sample(candidates, count * LONG_FORM_FACTOR if long_form else count)
    assert cases, "no case is accepted"

    switches = settings | {
        "GGML_BACKEND_PATH": str(library),
        "GEIST_VK_DISABLE": disable,
        "GEIST_VK_STRICT": "1",  # or a plain kernel could stand in for a tuned one that does not build
        "VK_INSTANCE_LAYERS": LAYER,
        "VK_LAYER_SETTINGS_PATH": LAYER_SETTINGS,
        "VK_LOADER_DEBUG": "layer",
    }
    runner = OpRunner(llama_bin, env | switches)
    # Nearly all the time goes into building kernels, which takes one core.
    batches = [cases[first::PROCESSES] for first in range(min(PROCESSES, len(cases)))]
    with ThreadPoolExecutor(PROCESSES) as pool:
        outcomes = list(pool.map(lambda batch: runner.test(list(map(str, batch)), None, SECONDS_PER_RUN), batches))

    for batch, outcome in zip(batches, outcomes, strict=True):
        assert re.search(f"Insert instance layer .?{LAYER}", outcome.output), "the validation layer did not load"
        assert outcome.trouble is None, outcome.output[-4000:]
        assert not outcome.failed, "\n".join(f"{case} {note}" for case, note in outcome.failed)
        assert not COMPLAINT.search(outcome.output), "\n".join(COMPLAINT.findall(outcome.output))
        assert set(outcome.passed) == set(batch)
