"""matrix.md: what each direction of conversion does to each feature, found by converting it."""

from collections.abc import Iterator

from deltawire.requests import Support, matrix_table

from .markdown import sentence, table
from .source import members

TITLE = "Capability matrix"
CONTENTS = "What each direction of translation keeps, changes or refuses"


def page() -> Iterator[str]:
    yield (
        "Each cell comes from converting a small request that has the feature, with no profile. "
        "[`capability`](api.md#capability) and [`matrix_table`](api.md#matrix_table) give the same "
        "for any profile. What a reply can lose is under [loss codes](losses.md#losses-in-replies)."
    )
    declared = members(Support)
    rows = [(each.value, sentence(declared[each.name][0].comment())) for each in Support]
    yield table(("Cell", "Meaning"), [*rows, ("blank", "The source has no such feature.")])
    yield matrix_table()
