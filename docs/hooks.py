"""MkDocs hook: in the built site, replace each link to an example script with its source."""

import re
from pathlib import Path

PROJECT = Path(__file__).parents[1]
EXAMPLE_LINK = re.compile(r"^\[.*\]\(\.\./(examples/\w+\.py)\)$", re.MULTILINE)


def on_page_markdown(markdown: str, **_: object) -> str:
    def include_script(link: re.Match[str]) -> str:
        return f"`{link[1]}`\n\n```py\n{(PROJECT / link[1]).read_text('utf-8')}```"

    return EXAMPLE_LINK.sub(include_script, markdown)
