"""The rules for members and items take exactly the lists that they should."""

from itertools import product

import pytest

from gateway.reply.lark_lists import Items, in_any_order, in_order
from gateway.reply.lark_rules import Rules
from gateway.reply.matching import checker
from gateway.reply.schemas.branches import UNLIMITED

# Capitals are required, and z may come any number of times.
DECLARED = ["", "a", "A", "abc", "aBc", "AB"]
COUNTS = [(0, UNLIMITED), (0, 0), (0, 1), (1, 1), (0, 2), (2, 3), (2, UNLIMITED)]
LONGEST = 4
COMMA = '","'


def is_right(letters, declared, counts, *, ordered):
    once = [letter for letter in letters if letter != "z"]
    optional = [letter for letter in letters if letter.islower()]
    return (
        len(set(once)) == len(once)
        and all(letter in once for letter in declared if letter.isupper())
        and counts[0] <= len(optional) <= counts[1]
        and (not ordered or list(letters) == sorted(letters, key=str.lower))
    )


@pytest.mark.parametrize("write", [in_any_order, in_order])
@pytest.mark.parametrize("repeated", ["", "z"])
def test_every_short_list_is_judged_rightly(write, repeated):
    wrong = []
    for declared, counts in product(DECLARED, COUNTS):
        alphabet = declared + repeated
        lists = [each for size in range(LONGEST + 1) for each in product(alphabet, repeat=size)]
        right = {
            each for each in lists if is_right(each, declared, counts, ordered=write is in_order)
        }
        if not right:
            continue  # such a shape is pruned before its grammar is written
        once = [(f'"{letter}"', letter.isupper()) for letter in declared]
        items = Items(once, [f'"{letter}"' for letter in repeated], *counts)
        rules = Rules()
        takes = checker(rules.lark(f'"[" {write(rules, items, COMMA)} "]"'))
        taken = {each for each in lists if takes(f"[{','.join(each)}]")}
        wrong += [(declared, counts, each) for each in taken ^ right]
    assert wrong == []
