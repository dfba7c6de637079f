"""Write docs/reference/ afresh. `make reference` runs this."""

from . import FOLDER, pages

texts = pages()
FOLDER.mkdir(exist_ok=True)
for path in FOLDER.glob("*.md"):
    path.unlink()
for name, text in texts.items():
    (FOLDER / name).write_text(text, encoding="utf-8", newline="\n")
