"""Picks a few small cases of an op that differ as much as they can. The same list gives the same pick."""

import math
import re
from collections import Counter

PARAMETER = re.compile(r"(\w+)=(\[[^\]]*\]|[^,]*)")
# Whole numbers that say nothing about how long a case takes.
NOT_A_SIZE = re.compile(r"per|mode|n_ctx|n_dims|n_offs|max_period|offset|_v$|^v$|^hsv$|^[spd]\d|stride|pad|dil")
# About a tenth of a second of work for a software driver.
MAX_WORK = 2e7
HANDY_WORK = 2e4
# Sizes that a group's parameters do not show.
HIDDEN_WORK = {"MUL_MAT_ID_SHARED": MAX_WORK}


def whole_numbers(value):
    return [int(item) for item in value.strip("[]").split(",") if item.isdigit()]


def work(case):
    """Roughly the number of multiplications: the largest shape times every other size."""
    sizes = {key: value for key, value in PARAMETER.findall(case.params) if not NOT_A_SIZE.search(key)}
    products = {key: math.prod(number or 1 for number in whole_numbers(value)) for key, value in sizes.items()}
    shapes = [product for key, product in products.items() if key.startswith("ne")]
    others = [product for key, product in products.items() if not key.startswith("ne")]
    shape = math.prod(shapes) if re.match("CONV.*2D", case.op) else max(shapes, default=1)
    return shape * math.prod(others) * HIDDEN_WORK.get(case.op, 1)


def size_class(number):
    return sum(number > limit for limit in (0, 1, 8, 32, 256)), number % 32 == 0


def traits(case):
    """Each trait with its worth: types count most, as each has its own decoder."""
    found = {}
    for key, value in PARAMETER.findall(case.params):
        numbers = whole_numbers(value)
        if numbers and not re.search("per|mode|dim$|_op|func", key):
            found |= {(key, index, size_class(number)): 1 for index, number in enumerate(numbers)}
        else:
            found[key, value] = 16 if "type" in key else 2
    return found


def batch_class(case):
    """Products and attention have a kernel for one token, for a few and for many."""
    found = re.search(r"\bnb?=(\d+)", case.params) if re.match("MUL_MAT|FLASH", case.op) else None
    return sum(int(found[1]) > limit for limit in (1, 8)) if found else 0


def sample(cases, count):
    """Up to `count` cases and at least one, from each class of batch in turn.

    Each adds the most traits that those before it lack; of equals, the one nearest to a handy size.
    """
    cheap = [case for case in cases if work(case) <= MAX_WORK] or [min(cases, key=work)]
    left = {case: traits(case) for case in sorted(cheap, key=lambda case: abs(math.log(work(case) / HANDY_WORK)))}
    class_of = {case: batch_class(case) for case in left}
    picked, taken = [], Counter()
    while left and len(picked) < count:
        best = max(left, key=lambda case: (-taken[class_of[case]], sum(left[case].values())))
        picked.append(best)
        taken[class_of[best]] += 1
        for trait in left.pop(best):
            for remaining in left.values():
                remaining.pop(trait, None)
    return picked
