"""Every relative link in the Markdown files leads to a file and a heading."""

import collections
import pathlib
import re
from urllib import parse

import fixtures
import markdown_it
import testtools

ROOT = pathlib.Path(__file__).parents[2]
MARKDOWN = markdown_it.MarkdownIt('commonmark').enable('table')


def links(page):
    """Yield the target of each link and image on a page."""
    for block in MARKDOWN.parse(page.read_text(encoding='utf-8')):
        for token in block.children or ():
            if target := token.attrGet('href') or token.attrGet('src'):
                yield target


def anchors(page):
    """Yield the anchor that GitHub gives to each heading of a page."""
    tokens = MARKDOWN.parse(page.read_text(encoding='utf-8'))
    seen = collections.Counter()
    for index, token in enumerate(tokens):
        if token.type == 'heading_open':
            text = ''.join(part.content for part in tokens[index + 1].children)
            slug = re.sub(r'[^\w -]', '', text.lower()).replace(' ', '-')
            yield f'{slug}-{seen[slug]}' if seen[slug] else slug
            seen[slug] += 1


def broken_links(page):
    """Yield each relative link of a page whose file or heading is missing."""
    for link in links(page):
        url = parse.urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = page.parent / parse.unquote(url.path) if url.path else page
        anchor = parse.unquote(url.fragment)
        if not target.exists() or (
            anchor and target.suffix == '.md' and anchor not in anchors(target)
        ):
            yield link


class LinkTest(testtools.TestCase):
    def test_every_link_resolves(self):
        pages = [*ROOT.glob('*.md'), *ROOT.glob('docs/**/*.md')]
        self.assertIn(ROOT / 'README.md', pages)
        broken = [
            f'{page.relative_to(ROOT)}: {link}'
            for page in pages
            for link in broken_links(page)
        ]
        self.assertEqual([], broken)

    def test_the_index_lists_every_page(self):
        index = ROOT / 'docs/README.md'
        listed = {index.parent / link for link in links(index)}
        self.assertEqual(set(), set(ROOT.glob('docs/*/**/*.md')) - listed)

    def test_a_missing_file_or_heading_is_found(self):
        page = pathlib.Path(self.useFixture(fixtures.TempDir()).path, 'a.md')
        page.write_text(
            "# The `clr` tool's use\n# Twice\n# Twice\n"
            '```\n# Comment\n[code](code.md)\n```\n'
            '[good](a.md#the-clr-tools-use) [good](#twice-1)\n'
            '[remote](https://example.com/b.md)\n'
            '[bad](b.md) [bad](#comment) ![bad](c.png)\n'
        )
        self.assertEqual(
            ['b.md', '#comment', 'c.png'], list(broken_links(page))
        )
