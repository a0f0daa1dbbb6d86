"""What the tests of the command share: running it, and making hosts for it."""

import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).with_name("programs")
ORIGINALS = "geist-vk-originals"
BACKEND = "libggml-vulkan.so.0.12.0"
NO_DRIVER = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), "none.json")
STRICT = {"GEIST_VK_STRICT": "1"}


@dataclass(frozen=True)
class Runner:
    """Runs a line that starts with `start`, and checks its status. Keywords are variables."""

    start: tuple
    env: dict = field(repr=False)

    def popen(self, *arguments, options=None, **switches):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | (options or {})
        return subprocess.Popen(
            [*self.start, *arguments], env=self.env | switches, text=True, errors="replace", **pipes
        )

    def outputs(self, *arguments, status=0, **switches):
        with self.popen(*arguments, **switches) as process:
            try:
                out, log = process.communicate(timeout=1200)
            finally:
                process.kill()
        assert process.returncode == status, (out + log)[-6000:]
        return out, log

    def __call__(self, *arguments, **keywords):
        return "".join(self.outputs(*arguments, **keywords))


def graphs_run(log):
    """The count in the line that `run` ends with, which must name no fallback."""
    found = re.fullmatch(r"geist-vk: (\d+) graphs? ran on geist-vk, no fallbacks", log.splitlines()[-1])
    assert found, log[-3000:]
    return int(found[1])


def graphs_computed(log):
    """The count that GEIST_VK_VERBOSE prints at exit."""
    return sum(map(int, re.findall(r"geist-vk: graphs computed: (\d+)", log)))


def listed_devices(listing):
    return re.findall(r"^ +(\w+): (.+) \(\d+ MiB, \d+ MiB free\)$", listing, re.MULTILINE)


def assert_lists_only_us(listing):
    (name, description), *others = [device for device in listed_devices(listing) if device[0] != "BLAS"]
    assert name == "Vulkan0" and "(geist-vk " in description
    assert all(other != name and "(geist-vk " in text for other, text in others)


def snapshot(folder):
    def content(path):
        return path.readlink() if path.is_symlink() else path.is_dir() or hash(path.read_bytes())

    return {path.relative_to(folder): content(path) for path in folder.rglob("*")}


def linked_copy(source, target):
    """A copy that costs no time. The command writes to no file, so the source is safe."""

    def link(file, name):
        try:
            Path(name).hardlink_to(file)
        except OSError:
            shutil.copy2(file, name)

    return shutil.copytree(source, target, symlinks=True, copy_function=link, dirs_exist_ok=True)


def shared_object(path, code, *needed):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    soname = path.name.removesuffix(".12.0")
    line = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{soname},--no-as-needed", "-o", path, *needed, "-xc", "-"]
    subprocess.run(line, input=code, text=True, check=True)
    return path


def imitation(folder, version="0.12.0", linked=True):
    """Libraries that are named and linked as a host's are. Loading one ends the process."""
    stop = "void _exit(int); __attribute__((constructor)) static void stop(void) { _exit(9); }"
    code = f'void ggml_backend_buffer_init(void) {{}} const char *ggml_version(void) {{ return "{version}"; }}'
    needed = [shared_object(folder / "libggml-base.so", code + stop)]
    if linked:
        needed.append(shared_object(folder / BACKEND, "void ggml_backend_vk_reg(void) {}", *needed))
        (folder / "libggml-vulkan.so.0").symlink_to(BACKEND)
    shared_object(folder / "libggml.so", "void ggml_backend_reg_count(void) {}", *needed)
    return folder
