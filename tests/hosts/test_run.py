"""`run`, and what a host sees of us: one listing of each GPU, by our name, and no success without work."""

import json
import signal

import pytest

from command import NO_DRIVER, STRICT, assert_lists_only_us, graphs_run, listed_devices, shared_object


@pytest.fixture(scope="module")
def scale(build, llama_bin, tmp_path_factory):
    cpu = f'-DCPU_BACKEND="{llama_bin / "libggml-cpu.so"}"'
    return build("scale.c", tmp_path_factory.mktemp("scale") / "scale", cpu, "-lggml")


def test_graphs_are_counted_over_all_processes(command, program, scale):
    assert program.outputs(scale, "1")[0] == "no GPU\n"
    out, log = command.outputs("run", "--", "sh", "-c", '"$0" 2 && "$0" 3', scale, **STRICT)
    assert out == "0 42\n" * 5 and graphs_run(log) == 5


def test_a_host_that_asks_its_vulkan_backend_directly(command, program, build, tmp_path):
    upstream = shared_object(tmp_path / "libggml-vulkan.so", "void *ggml_backend_vk_init(void) { return 0; }")
    host = build("scale.c", tmp_path / "scale", "-DASKS_VULKAN", upstream, f"-Wl,-rpath,{tmp_path}", "-lggml")
    assert program(host, "1") == "no GPU\n"
    out, log = command.outputs("run", "--", host, "1", **STRICT)
    assert out == "0 42\n" and graphs_run(log) == 1


def test_fallbacks_are_counted(command, scale):
    assert "1 graph ran on geist-vk, fallbacks: 1 op" in command("run", "sh", "-c", '"$0" 1; "$0" 0 0', scale)


def test_the_programs_arguments_and_status_are_its_own(command, scale):
    line = ["sh", "-c", '"$0" 1 >&2; printf "[%s]" "$@"; exit 7', scale, "--library", "-h", "--", "a b", ""]
    out, log = command.outputs("run", "--", *line, status=7)
    assert out == "[--library][-h][--][a b][]" and graphs_run(log) == 1
    assert "no-such-program: No such file" in command("run", "--", "no-such-program", status=1)


def test_a_request_to_stop_reaches_the_program(command, scale):
    with command.popen("run", "--", "sh", "-c", '"$0" 1; exec sleep 600', scale) as process:
        assert process.stdout.readline() == "0 42\n"
        process.terminate()
        assert graphs_run(process.communicate(timeout=60)[1]) == 1
    assert process.returncode == 128 + signal.SIGTERM


def test_doing_no_work_is_an_error_with_its_cause(command, scale, layer):
    def cause(*line, **switches):
        last = command.outputs("run", "--", *line, status=1, **switches)[1].splitlines()[-1]
        assert last.startswith("geist-vk: no graph ran on geist-vk")
        return last

    assert "no shared ggml looked for a device" in cause("true")
    assert "install your GPU's Vulkan driver" in cause(scale, "1", **NO_DRIVER)
    assert "gave it no work" in cause(scale, "0")
    assert "it failed: the driver refused" in cause(scale, "1", **layer("refuse=all"))


def test_a_refused_ggml_is_an_error_and_under_strict_mode_fatal(command, llama_copy):
    base = (llama_copy / "libggml-base.so.1").resolve()
    future = base.read_bytes().replace(b"\x001.0.0\x00", b"\x002.0.0\x00")
    base.unlink()
    base.write_bytes(future)
    line = [llama_copy / "llama-completion", "--list-devices"]
    out, log = command.outputs("run", "--", *line, status=1)
    assert "Available devices" in out and "ggml 2.0.0 is not one" in log.splitlines()[-1]
    out, log = command.outputs("run", "--", *line, status=1, **STRICT)
    assert out == "" and "GEIST_VK_STRICT" in log


def test_under_strict_mode_no_device_is_fatal(program, llama_bin, library):
    line, switches = [llama_bin / "llama-completion", "--list-devices"], NO_DRIVER | {"GGML_BACKEND_PATH": library}
    assert "Available devices" in program(*line, **switches)
    out, log = program.outputs(*line, status=1, **switches, **STRICT)
    assert out == "" and "GEIST_VK_STRICT" in log and "install your GPU's Vulkan driver" in log


def test_a_dead_device_can_end_the_process(command, scale, layer):
    lost = layer("lose=vkQueueSubmit:5")
    out, log = command.outputs("run", "--", scale, "9", status=1, **lost)
    assert len(out.splitlines()) == 9 and "vkQueueSubmit" in log.splitlines()[-1]
    out, log = command.outputs("run", "--", "stdbuf", "-oL", scale, "9", status=1, GEIST_VK_EXIT_ON_FAILURE="1", **lost)
    assert set(out.splitlines()) == {"0 42"} and "GEIST_VK_EXIT_ON_FAILURE: Vulkan0 has failed" in log


@pytest.mark.parametrize("past_the_end", ["0", "1", "100000000"])
def test_a_forks_own_op_is_declined_unread(command, scale, past_the_end):
    """koboldcpp has such ops, and no names for them."""
    out, log = command.outputs("run", "--", scale, "0", past_the_end, status=1)
    assert out == "supported: 0\n" and "an op of this host's own" in log


@pytest.mark.parametrize("installed", [False, True])
def test_the_gpu_is_listed_once_as_ours(command, program, rival, library, llama_copy, installed):
    rival(llama_copy / "libggml-vulkan.so", "Vulkan", "upstream's GPU")
    line = [llama_copy / "llama-completion", "--list-devices"]
    if installed:
        assert "Route: side by side" in command("install", llama_copy.parents[1])
        assert_lists_only_us(program(*line))
    assert_lists_only_us(program(*line, GGML_BACKEND_PATH=library))
    assert_lists_only_us(command("run", "--", *line, status=1))
    assert_lists_only_us(command("run", "--", *line, status=1, GGML_BACKEND_PATH=library))
    for without_us in {"GEIST_VK_OFF": "1"}, NO_DRIVER:
        assert listed_devices(program(*line, GGML_BACKEND_PATH=library, **without_us)) == [
            ("Vulkan0", "upstream's GPU")
        ]


def test_a_vendors_backend_keeps_only_the_gpus_that_are_not_ours(command, rival, llama_copy):
    ours = json.loads(command.outputs("devices", "--json")[0])[0]["description"]
    rival(llama_copy / "libggml-cuda.so", "CUDA", ours, "another GPU")
    listing = command("run", "--", llama_copy / "llama-completion", "--list-devices", status=1)
    assert [name for name, _ in listed_devices(listing)][:2] == ["CUDA1", "Vulkan0"]


def test_a_host_that_did_no_work_claims_no_lack_of_fallbacks(program, llama_bin, library):
    log = program(llama_bin / "llama-completion", "--list-devices", GGML_BACKEND_PATH=library, GEIST_VK_VERBOSE="1")
    assert "graphs computed: 0" in log and "no fallbacks" not in log
