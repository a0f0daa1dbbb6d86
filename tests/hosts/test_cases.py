"""Reading what test-backend-ops prints."""

import pytest

from cases import Case, read_outcome


@pytest.mark.parametrize(
    "reason",
    [
        "[FLASH_ATTN_EXT] ERR = 0.001000000 > 0.000500000",
        "[FLASH_ATTN_EXT] NaN at index 7 (Vulkan0=nan CPU=0.250000)",
        "[FLASH_ATTN_EXT] inf mismatch: Vulkan0=inf CPU=0.250000",
        "[TOP_K] not deterministic",
        "sentinel mismatch: sent_1",
    ],
)
@pytest.mark.parametrize("line", ["{}   ADD(n=1): OK", "  ADD(n=1): {} OK"])
def test_a_reason_is_kept_when_it_lands_on_a_case_that_passed(reason, line):
    outcome = read_outcome(line.format(reason) + "\n  MUL(n=2): FAIL\n  1/2 tests passed\n", 1, "Vulkan0")
    assert (outcome.passed, outcome.failed) == ([Case("ADD", "n=1")], [(Case("MUL", "n=2"), "")])
    assert outcome.reasons() == [reason]
