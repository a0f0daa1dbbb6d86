#!/usr/bin/env python3
"""Prints the licence notices of everything that is linked into the library and the command."""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
NOTICE_FILE = re.compile(r"licen[sc]e|copying|notice|unlicense", re.IGNORECASE)
# C and C++ that a crate bundles. A header carries its notice in its first comment.
BUNDLED = {
    "glslang-sys": ["native/glslang/LICENSE.txt"],
    "vk-mem": ["vendor/VulkanMemoryAllocator/include/vk_mem_alloc.h", "vendor/Vulkan-Headers/include/vulkan/vulkan.h"],
}
FIRST_COMMENT = re.compile(r"(//[^\n]*\n)+|/\*.*?\*/", re.DOTALL)

Package = dict[str, Any]


def output(*command: str) -> str:
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def linked_packages(target: str) -> list[Package]:
    """The dependencies whose code is in the binaries: not build tools, macros or other platforms' crates."""
    metadata = json.loads(output("cargo", "metadata", "--locked", "--format-version=1", f"--filter-platform={target}"))
    tree = output("cargo", "tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none", f"--target={target}")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    packages = [each for each in metadata["packages"] if (each["name"], f"v{each['version']}") in linked]
    return sorted((each for each in packages if each["source"]), key=lambda each: each["name"])


def notices(package: Package) -> Iterator[tuple[str, str]]:
    """Each notice of a package, after the name of the file that holds it."""
    folder = Path(package["manifest_path"]).parent
    own = [path.name for path in sorted(folder.iterdir()) if path.is_file() and NOTICE_FILE.match(path.name)]
    for name in own + BUNDLED.get(package["name"], []):
        text = (folder / name).read_text(errors="replace")
        if name.endswith(".h"):
            comment = FIRST_COMMENT.search(text)
            if not comment or "Copyright" not in comment[0]:
                sys.exit(f"{folder / name} does not start with its notice")
            text = comment[0]
        yield name, text.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default=output("rustc", "--print=host-tuple"), help="Rust's name for the system")
    parser.add_argument("--static-gcc", action="store_true", help="GCC's C++ library is linked in")
    parser.add_argument("--mingw", type=Path, metavar="NOTICES", help="mingw-w64's runtime is linked in")
    options = parser.parse_args()

    print("geist-vk contains the software below. Where a crate ships no licence file, the text of its licence is")
    print("among the others.\n")
    print(f"The Rust standard library ({output('rustc', '--version')}): MIT OR Apache-2.0; The Rust Project Developers")
    holders: dict[str, list[str]] = {}
    if options.static_gcc:
        print("GCC's runtime libraries: GPL-3.0-or-later WITH GCC-exception-3.1; Free Software Foundation")
    if options.mingw:
        print("mingw-w64's runtime and winpthreads: see below; https://www.mingw-w64.org")
        holders[options.mingw.read_text().strip()] = ["mingw-w64"]
    for package in linked_packages(options.target):
        if not package["license"]:
            sys.exit(f"{package['name']} states no licence")
        authors = ", ".join(author.split(" <")[0] for author in package["authors"])
        facts = filter(None, [package["license"], authors, package["repository"]])
        print(f"{package['name']} {package['version']}: {'; '.join(facts)}")
        for name, text in notices(package):
            holders.setdefault(text, []).append(f"{package['name']}: {name}")
    for text, names in holders.items():
        print("", "=" * 100, *names, "=" * 100, "", text, sep="\n")


if __name__ == "__main__":
    main()
