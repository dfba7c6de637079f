r"""From a pattern to one that also matches wherever more text could change the outcome.

Every step of the pattern gains the alternative `\Z`. Once an attempt has reached the end of the
text, all its remaining steps therefore succeed. The order in which `re` tries things is kept, so:

- a match that ends before the end of the text is the pattern's own, whatever follows;
- a match that ends at the end begins where the first undecided attempt does;
- with no match, nothing is undecided.

The partial matching of the `regex` package cannot say this. It prefers a whole match to an earlier
undecided attempt (`abc|a` on "ab"), and its classes are not those of `re`. So the pattern is
rewritten as the tree that `re` itself parses, which has no public name.
"""

import re
from collections.abc import Iterator
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

Node = tuple[Any, Any]  # an operation and its argument

_END: Node = (_parser.AT, _parser.AT_END_STRING)
_ANY: Node = (
    _parser.IN,
    [(_parser.CATEGORY, _parser.CATEGORY_SPACE), (_parser.CATEGORY, _parser.CATEGORY_NOT_SPACE)],
)
_CHARACTERS = (_parser.LITERAL, _parser.NOT_LITERAL, _parser.ANY, _parser.IN)
_YIELDING = (_parser.MAX_REPEAT, _parser.MIN_REPEAT)  # the repeats that can be backtracked into
_REPEATS = (*_YIELDING, _parser.POSSESSIVE_REPEAT)
_LOOKS = (_parser.ASSERT, _parser.ASSERT_NOT)
_REFERENCES = (_parser.GROUPREF, _parser.GROUPREF_EXISTS)
_LONGEST_ROUND = 16  # each search tries as many places unguarded as a guard looks back


class PartialPattern:
    """`pattern` is the rewritten one, and `behind` how much it can see before a match's start."""

    def __init__(self, tree: Any, flags: int) -> None:
        self._state, self._nodes = tree.state, list(_walk(tree))
        self._has_references = any(op in _REFERENCES for op, _ in self._nodes)
        # One more character serves `\b`, and keeps `^` from taking a window's start for the text's.
        self.behind = 1 + _reach(self._nodes, -1)
        self.pattern: re.Pattern[str] = _compiler.compile(self._opening(tree), flags)

    def _sequence(self, *nodes: Node) -> Any:
        return _parser.SubPattern(self._state, list(nodes))

    def _either(self, *options: list[Node]) -> Node:
        return _parser.BRANCH, (None, [self._sequence(*option) for option in options])

    def _run_to_end(self, character: Node, most: int) -> list[Node]:
        """Steps that match up to `most` of a character, and then the end of the text."""
        most = min(most, _parser.MAXREPEAT)
        return (
            [(_parser.MAX_REPEAT, (0, most, self._sequence(character))), _END] if most else [_END]
        )

    def _opening(self, tree: Any) -> Any:
        """Rewrite steps that no character comes before, and so start before the text's end.

        Leaving the first as it is lets `re` skip quickly to where a match could begin.
        """
        nodes = list(tree)
        if not nodes:
            return tree
        (op, argument), rest = nodes[0], self._sequence(*nodes[1:])
        if _sees_no_further(nodes[0]):
            return self._sequence(nodes[0], *self._opening(rest))
        if op in _CHARACTERS:
            first = [nodes[0]]
        elif op in _REPEATS and argument[0] and _is_character(argument[2]):
            least, most, body = argument
            more = most if most is _parser.MAXREPEAT else most - 1
            first, rest = [body[0]], [(op, (least - 1, more, body)), *rest]
        elif op is _parser.BRANCH:
            first = [(op, (None, [self._opening(option) for option in argument[1]]))]
        elif op is _parser.SUBPATTERN and not (argument[1] or argument[2]):
            first = [(op, (*argument[:3], self._opening(argument[3])))]
        else:
            return self._rewrite(tree)
        return self._sequence(*first, *self._rewrite(rest))

    def _rewrite(self, tree: Any) -> Any:
        """A sequence of steps, each of which also succeeds at the end of the text."""
        nodes, steps = list(tree)[::-1], []
        while nodes:
            op, argument = node = nodes.pop()
            is_run = op is _parser.MAX_REPEAT and _is_character(argument[2])
            if is_run and nodes and nodes[-1][0] is _parser.LITERAL:
                # A run that stops short of the end leaves the character after it decided, and
                # `re` backtracks much faster to a plain one.
                to_end = [(_parser.POSSESSIVE_REPEAT, (0, *argument[1:])), _END]
                steps.append(self._either(to_end, [node, nodes.pop()]))
            else:
                steps.append(self._step(op, argument))
        return self._sequence(*steps)

    def _step(self, op: Any, argument: Any) -> Node:
        """One step, rewritten so that it also succeeds wherever the end leaves it undecided."""
        node = (op, argument)
        if op in _REPEATS:
            return self._repeat(op, *argument)
        if op in _LOOKS:
            return self._either(self._undecided_look(*argument), [node])
        if op is _parser.BRANCH:
            return op, (None, [self._rewrite(option) for option in argument[1]])
        if op is _parser.SUBPATTERN:
            group = argument[0] if self._has_references else None
            return op, (group, *argument[1:3], self._rewrite(argument[3]))
        if op is _parser.ATOMIC_GROUP:
            return op, self._rewrite(argument)
        if op is _parser.GROUPREF_EXISTS:
            group, yes, no = argument
            return op, (group, self._rewrite(yes), no and self._rewrite(no))
        if op is _parser.GROUPREF:
            return self._either([node], self._undecided_reference(argument))
        if node == (_parser.AT, _parser.AT_END):  # `$` also matches before a final line break
            return self._either(self._run_to_end((_parser.LITERAL, ord("\n")), 1), [node])
        return self._either([node], [_END])

    def _repeat(self, op: Any, least: int, most: int, body: Any) -> Node:
        if not _is_character(body):
            return op, (least, most, self._rewrite(body))
        # `re` is far quicker at repeating one character than a choice.
        node = (op, (least, most, body))
        return self._either([node], self._run_to_end(body[0], least - 1)) if least else node

    def _undecided_look(self, direction: int, body: Any) -> list[Node]:
        """Steps that match where more text could change the outcome of a lookaround."""
        if direction > 0:
            return [(_parser.ATOMIC_GROUP, self._rewrite(body)), _END]
        # A lookbehind sees ahead only through a lookahead or a `$` within it.
        nodes = list(_walk(body))
        return self._run_to_end(_ANY, _reach(nodes, 1) + ((_parser.AT, _parser.AT_END) in nodes))

    def _undecided_reference(self, group: int) -> list[Node]:
        """Steps that match where the rest of the text may be the start of a group's text.

        That is so if the rest is no longer than the group can be, and has only the group's
        characters.
        """
        groups = [argument for op, argument in self._nodes if op is _parser.SUBPATTERN]
        body = next(argument[3] for argument in groups if argument[0] == group)
        nodes = list(_walk(body))
        characters = [[node] for node in nodes if node[0] in _CHARACTERS]
        has_local_flags = any(argument[1] or argument[2] for argument in groups)
        is_known = characters and not (has_local_flags or any(op in _REFERENCES for op, _ in nodes))
        character = self._either(*characters) if is_known else _ANY
        return self._run_to_end(character, body.getwidth()[1])


class Searcher:
    r"""Finds a pattern's matches, and its undecided attempts, in time linear in a word's length.

    `re` tries `\w+@` from each letter of a word to the word's end, which takes quadratic time. But
    if the attempt from one letter has failed, that from the next must fail too, since the run could
    have begun a letter sooner. `_Guards` rules such attempts out. Its guards must not apply where a
    search begins, as no attempt has failed before that.
    """

    def __init__(self, pattern: re.Pattern[str]) -> None:
        flags = pattern.flags & ~re.DEBUG
        tree = _parser.parse(pattern.pattern, flags)
        self._pattern, self.partial = pattern, PartialPattern(tree, flags)
        self._later: re.Pattern[str] | None = None
        self._later_partial: re.Pattern[str] | None = None
        self._reach = 1
        # A reference can tell where the run began, and an empty match does not move a search on.
        if tree.getwidth()[0] and not any(op in _REFERENCES for op, _ in _walk(tree)):
            guards = _Guards(tree.state)
            guarded = guards.sequence(list(tree), [], [])
            self._reach = guards.reach
            self._later = _compiler.compile(guarded, flags)
            self._later_partial = PartialPattern(guarded, flags).pattern

    def __reduce__(self) -> tuple[Any, ...]:
        # A pattern that was compiled from a tree has no source, so it cannot be copied.
        return Searcher, (self._pattern,)

    def matches(self, text: str, start: int) -> Iterator[re.Match[str]]:
        """The same matches as the pattern's `finditer` gives."""
        return self._found(self._pattern, self._later, text, start)

    def undecided_from(self, text: str, start: int) -> int:
        """Where the first attempt begins that more text could change, or else the text's size."""
        size = len(text)
        attempts = self._found(self.partial.pattern, self._later_partial, text, start)
        return next((attempt.start() for attempt in attempts if attempt.end() == size), size)

    def _found(
        self, first: re.Pattern[str], later: re.Pattern[str] | None, text: str, start: int
    ) -> Iterator[re.Match[str]]:
        """The matches of `first`, found with the help of its guarded form `later`."""
        if later is None:
            yield from first.finditer(text, start)
            return
        while match := self._next(first, later, text, start):
            yield match
            start = match.end()

    def _next(
        self, first: re.Pattern[str], later: re.Pattern[str], text: str, start: int
    ) -> re.Match[str] | None:
        """The first match from `start` on. A guard applies only where it sees nothing earlier."""
        for at in range(start, start + self._reach):
            if match := first.match(text, at):
                return match
        match = later.search(text, start + self._reach)
        # The guarded form may hold a group twice, so the pattern itself fills the groups.
        return first.match(text, match.start()) if match and first.groups else match


class _Guards:
    r"""Adds lookbehinds to a pattern, which rule out the attempts that are bound to fail.

    A search only reaches a place once every earlier attempt has failed. So a way through the
    pattern can be skipped if its success would mean that an earlier attempt succeeds:

        \w+@          (?<!\w)\w+@                 the run could have begun a letter sooner
        (?:\w+\.)+    (?<!\w\.)(?<!\w)\w+\.(?:\w+\.)*    or the repeat a whole round sooner
        "?\w+@        "\w+@|(?<!\w)\w+@           without the quote, the run opens the pattern
        [a-z]\w*@     [a-z](?<![a-z]\w)\w*@       the run could have taken the first letter
        \w+(?:\.\w+)*@    (?<!\w)(?<!\w\.)\w+(?:\.\w+)*@    the list could have begun an item sooner

    That earlier attempt must be free to take the same way, so nothing within an atomic group or a
    possessive repeat is guarded. In each method, `before` holds the assertions that precede the
    steps, which the earlier attempt must have passed too, and `after` the steps that follow them.
    """

    def __init__(self, state: Any) -> None:
        self._state = state
        self.reach = 1  # at most how much sooner an attempt that a guard relies on has begun

    def sequence(self, nodes: list[Node], before: list[Node], after: list[Node]) -> Any:
        """The steps as a tree, with guards at each way in which they can open the pattern."""
        at = next((at for at, node in enumerate(nodes) if not _sees_no_further(node)), None)
        if at is None:
            return self._tree([*nodes, *self._round_sooner(after[:1], before + nodes)])
        opening = self._opening(nodes[at], nodes[at + 1 :], before + nodes[:at], after)
        return self._tree([*nodes[:at], *opening])

    def _tree(self, nodes: list[Node]) -> Any:
        return _parser.SubPattern(self._state, nodes)

    def _opening(
        self, node: Node, rest: list[Node], before: list[Node], after: list[Node]
    ) -> list[Node]:
        """The guarded form of a step that opens the pattern, and of the `rest` of its sequence."""
        op, argument = node
        following = rest + after
        if op in _REPEATS:
            guards = self._round_sooner([node], before) + self._item_sooner(node, following, before)
            return [*guards, *self._unrolled(node, rest, before, after)]
        if op is _parser.BRANCH:
            options = [self.sequence(list(option), before, following) for option in argument[1]]
            node = op, (None, options)
        elif op is _parser.SUBPATTERN:
            # A group's own flags would change the meaning of steps that are copied into it.
            has_flags = argument[1] or argument[2]
            if not (has_flags and before):
                body = self.sequence(list(argument[3]), before, [] if has_flags else following)
                node = op, (*argument[:3], body)
        elif op in _CHARACTERS and following and _is_endless_run(following[0]):
            return [node, self._not_after([*before, node, following[0][1][2][0]]), *rest]
        return [node, *rest]

    def _unrolled(
        self, node: Node, rest: list[Node], before: list[Node], after: list[Node]
    ) -> list[Node]:
        """A repeat with its first round written out, so that what opens that can be guarded."""
        op, (least, most, body) = node
        is_plain_run = least and _is_character(body)
        if op is _parser.POSSESSIVE_REPEAT or is_plain_run or not (most and body.getwidth()[0]):
            return [node, *rest]
        more = most if most is _parser.MAXREPEAT else most - 1
        later_rounds = [(op, (max(least - 1, 0), more, body))] if more else []
        taken = [*self.sequence(list(body), before, []), *later_rounds, *rest]
        if least:
            return taken
        options = [self._tree(taken), self.sequence(rest, before, after)]
        return [(_parser.BRANCH, (None, options if op is _parser.MAX_REPEAT else options[::-1]))]

    def _round_sooner(self, nodes: list[Node], before: list[Node]) -> list[Node]:
        """The guard, if any, for an opening step that can be repeated once more in front."""
        for op, argument in nodes:
            is_endless = op in _REPEATS and argument[1] is _parser.MAXREPEAT
            if is_endless and (op is not _parser.POSSESSIVE_REPEAT or _is_character(argument[2])):
                return self._not_after_round(argument[2], before)
        return []

    def _item_sooner(self, run: Node, following: list[Node], before: list[Node]) -> list[Node]:
        """The guard, if any, for an opening run that is the first item of a separated list."""
        separator = _separator(run, following[0]) if following else None
        return self._not_after_round([run, *separator], before) if separator else []

    def _not_after_round(self, steps: Any, before: list[Node]) -> list[Node]:
        """The guard against the shortest match of these steps, if that is simple and short."""
        characters = _shortest_match(steps) or []
        if not 0 < len(characters) <= _LONGEST_ROUND:
            return []
        self.reach = max(self.reach, len(characters))
        return [self._not_after([*before, *characters])]

    def _not_after(self, nodes: list[Node]) -> Node:
        return _parser.ASSERT_NOT, (-1, self._tree(nodes))


def _shortest_match(tree: Any) -> list[Node] | None:
    """Single characters that match only what the tree does, or None if it is not that simple."""
    characters: list[Node] = []
    for op, argument in tree:
        inner: list[Node] | None = None
        if op in _CHARACTERS:
            inner = [(op, argument)]
        elif op is _parser.SUBPATTERN and not (argument[1] or argument[2]):
            inner = _shortest_match(argument[3])
        elif op in _YIELDING and argument[0] <= _LONGEST_ROUND:
            once = _shortest_match(argument[2])
            inner = once and once * argument[0]
        if inner is None:
            return None
        characters += inner
    return characters


def _separator(run: Node, repeat: Node) -> list[Node] | None:
    """The steps before the run in each round, if the repeat's rounds all end with that same run."""
    if not (_is_endless_run(run) and repeat[0] in _YIELDING and repeat[1][1] is _parser.MAXREPEAT):
        return None
    steps = list(repeat[1][2])
    while len(steps) == 1 and steps[0][0] is _parser.SUBPATTERN and not any(steps[0][1][1:3]):
        steps = list(steps[0][1][3])
    # Trees have no equality of their own, but their text shows all of them.
    return steps[:-1] if repr(steps[-1:]) == repr([run]) else None


def _is_endless_run(node: Node) -> bool:
    """Whether a step repeats one character without an upper bound."""
    op, argument = node
    return op in _REPEATS and argument[1] is _parser.MAXREPEAT and _is_character(argument[2])


def _sees_no_further(node: Node) -> bool:
    """Whether a step takes no character, and is decided once the next character is known."""
    op, argument = node
    if op in _LOOKS:
        steps = argument[1]
        return argument[0] < 0 and all(s[0] in _CHARACTERS or _sees_no_further(s) for s in steps)
    return op is _parser.AT and argument is not _parser.AT_END


def _is_character(body: Any) -> bool:
    return len(body) == 1 and body[0][0] in _CHARACTERS


def _walk(value: Any) -> Iterator[Node]:
    """Every step of a tree, at any depth."""
    if isinstance(value, _parser.SubPattern):
        for node in value:
            yield node
            yield from _walk(node[1])
    elif isinstance(value, tuple | list):
        for child in value:
            yield from _walk(child)


def _reach(nodes: list[Node], direction: int) -> int:
    """At most how far the lookarounds of one direction can see."""
    looks = (argument for op, argument in nodes if op in _LOOKS)
    return sum(body.getwidth()[1] for way, body in looks if way == direction)
