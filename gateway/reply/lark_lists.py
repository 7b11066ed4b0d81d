"""Rules for items with commas between them: an object's members, and an array's items."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.reply.lark_rules import NOTHING, Rules, either
from gateway.reply.schemas.branches import UNLIMITED
from gateway.reply.schemas.shapes import MOST_COUNTED

_MOST_FLAGS = 64  # a rule's parameter has this many bits
_COUNTER = f"[{MOST_COUNTED}:{_MOST_FLAGS}]"
_HIGHEST_COUNT = 2 ** (_MOST_FLAGS - MOST_COUNTED) - 1
# llguidance may inline a rule whose condition is `true`, and lose the change to its parameter.
_ALWAYS = f"le({_COUNTER}, {_HIGHEST_COUNT})"


@dataclass(frozen=True)
class Items:
    once: Sequence[tuple[str, bool]]  # the rule of each, and whether it is required
    repeated: Sequence[str]  # these may come any number of times
    # Of the items that are not required:
    least: int = 0
    most: float = UNLIMITED

    @property
    def is_counted(self) -> bool:
        return self.least > 0 or self.most != UNLIMITED


def in_any_order(rules: Rules, items: Items, comma: str) -> str:
    """Beyond the first 64, required items come last and in order, and optional ones may repeat."""
    required = [body for body, is_required in items.once if is_required]
    optional = [body for body, is_required in items.once if not is_required]
    repeated = list(items.repeated)
    if items.most == 0:
        return in_any_order(rules, Items([(body, True) for body in required], []), comma)
    room = MOST_COUNTED if items.is_counted else _MOST_FLAGS
    required, last = required[:room], required[room:]
    repeated += optional[room - len(required) :]
    optional = optional[: room - len(required)]
    flagged = len(required) + len(optional)
    if not flagged:
        return repetition(rules, either(repeated), comma, items) if repeated else NOTHING

    # The parameter has a bit for each item that was written. The required have the lowest.
    item = rules.reserve()
    rest = rules.reserve()
    has_room = _ALWAYS
    if items.most != UNLIMITED:
        has_room = f"lt({_COUNTER}, {min(items.most, _HIGHEST_COUNT)})"
    options = [
        f"{body} {rest}::set_bit({bit}) %if bit_clear({bit})"
        for bit, body in enumerate([*required, *optional])
    ]
    if repeated:
        options.append(f"{rules.rule(either(repeated))} {rest}::_ %if {_ALWAYS}")
    if items.is_counted and options[len(required) :]:
        # An item is counted before it is written: llguidance would judge `rest` by the old count.
        counted = rules.reserve()
        rules.define(f"{counted}::_", "\n    | ".join(options[len(required) :]))
        options[len(required) :] = [f"{counted}::incr({_COUNTER}) %if {has_room}"]
    rules.define(f"{item}::_", "\n    | ".join(options))

    has_required = f"is_ones([0:{len(required)}])" if required else "true"
    may_stop = (
        f"and({has_required}, ge({_COUNTER}, {items.least}))" if items.least else has_required
    )
    # No comma may lead nowhere.
    has_unwritten = "true" if repeated else f"not(is_ones([0:{flagged}]))"
    may_go_on = f"or(not({has_required}), and({has_unwritten}, {has_room}))"
    go_on = f"{rules.rule(comma)} {item}::_ %if {may_go_on}"
    rules.define(f"{rest}::_", f"{NOTHING} %if {may_stop}\n    | {go_on}")
    whole = rules.rule(f" {comma} ".join([f"{item}::0x0", *last]))
    return whole if required or items.least else f"{whole}?"


def in_order(rules: Rules, items: Items, comma: str) -> str:
    """The repeated items come last."""
    highest = items.least if items.most == UNLIMITED else int(items.most) + 1
    options = []
    for count, body in _runs(rules, items.once, comma, highest):
        least = max(items.least - count, 0)
        most = items.most - count if items.repeated else min(items.most - count, 0)
        if least > most:
            continue
        more = either(items.repeated) if most else ""
        if not more:
            options.append(body or NOTHING)
        elif body:
            options.append(f"{body} {rules.rule(f'{comma} {more}')}{_times(least, most)}")
        else:
            options.append(repetition(rules, more, comma, Items([], [], least, most)))
    return either(options)


def repetition(rules: Rules, item: str, comma: str, counts: Items) -> str:
    """The counts allow at least one."""
    body = item
    if counts.most > 1:
        body += (
            f" {rules.rule(f'{comma} {item}')}{_times(max(counts.least - 1, 0), counts.most - 1)}"
        )
    return f"({body})" if counts.least else f"({body})?"


def _times(least: int, most: float) -> str:
    return f"{{{least},{'' if most == UNLIMITED else most}}}"


def _runs(
    rules: Rules, items: Sequence[tuple[str, bool]], comma: str, highest: int
) -> list[tuple[int, str]]:
    """The ways to write the items, each with its count of optional ones, up to `highest`.

    An empty rule stands for no item. The items are halved, since a chain of them would be too deep.
    """
    if all(is_required for _, is_required in items):
        return [(0, f" {comma} ".join(body for body, _ in items))]
    if len(items) == 1:
        return [(0, ""), (min(1, highest), items[0][0])]
    middle = len(items) // 2
    seconds = _runs(rules, items[middle:], comma, highest)
    bodies: dict[int, list[str]] = {}
    runs = []
    for first_count, first in _runs(rules, items[:middle], comma, highest):
        for second_count, second in seconds:
            if body := f" {comma} ".join(filter(None, [first, second])):
                bodies.setdefault(min(first_count + second_count, highest), []).append(body)
            else:
                runs.append((0, ""))
    return runs + [(count, rules.rule(" | ".join(each))) for count, each in bodies.items()]
