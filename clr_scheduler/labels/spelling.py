"""Make a CEL expression ignore case.

An expression sees only strings in lower case. So one of its own that has a
capital would match nothing, and a veto that rests on it would be void.
"""

from collections.abc import Callable
import json
import re

from clr_scheduler.common import text

_QUOTES = '"""', "'''", '"', "'"
_STRING = '|'.join(
    [rf'[bB]?[rR]{quote}.*?{quote}' for quote in _QUOTES]
    + [rf'[bB]?{quote}(?:\\.|[^\\])*?{quote}' for quote in _QUOTES]
)
_TOKEN = re.compile(
    rf'(?P<comment>//[^\n]*)|(?P<string>{_STRING})|`[^`]*`|\w+|\S', re.DOTALL
)


def lower(source: str, evaluate: Callable[[str], str | bytes]) -> str:
    """Rewrite valid CEL, with its strings and map keys in lower case.

    ``evaluate`` gives a string literal's value. Each comes out in double
    quotes, comments are dropped, and patterns ignore case.
    """
    tokens = [each for each in _TOKEN.finditer(source) if not each['comment']]
    words = [each[0] for each in tokens]
    values = {
        at: evaluate(each[0])
        for at, each in enumerate(tokens)
        if each['string']
    }
    patterns = [
        _last_argument(words, at + 1)
        for at in range(len(words))
        if words[at : at + 2] == ['matches', '(']
    ]
    computes_a_pattern = not all(at in values for at in patterns)

    result = ''
    for at, word in enumerate(words):
        value = values.get(at)
        if isinstance(value, str) and at in patterns:
            if re.search(r'\(\?[a-zU]*-[a-zU]*i', value):
                raise ValueError(
                    f'{text.quote(value)} asks to heed case, but sees only '
                    f'lower case. Remove the flag -i.'
                )
            word = json.dumps(f'(?i){value}', ensure_ascii=False)
        elif isinstance(value, str):
            if computes_a_pattern and re.search(r'\\[A-Z]', value):
                raise ValueError(
                    f'{text.quote(value)} would change its meaning in lower '
                    f'case. Give matches() its pattern as one string.'
                )
            word = json.dumps(text.lower(value), ensure_ascii=False)
        elif value is not None:
            word = 'b"{}"'.format(
                ''.join(f'\\x{n:02x}' for n in value.lower())
            )
        elif _is_field(words, at):
            # host.metadata.Owner is host.metadata["Owner"].
            word = word.lower()
        spaced = at and tokens[at - 1].end() < tokens[at].start()
        joined = '.' in (word, words[at - 1])
        result += f' {word}' if spaced and not joined else word
    return result


def _is_field(words: list[str], at: int) -> bool:
    is_call = words[at + 1 : at + 2] == ['(']
    is_type = words[at - 2 : at] == ['protobuf', '.']
    return words[at - 1] == '.' and not (is_call or is_type)


def _last_argument(words: list[str], opening: int) -> int | None:
    """Return where a call's last argument is, if it is a single token."""
    depth = 0
    for at in range(opening, len(words)):
        depth += (words[at] == '(') - (words[at] == ')')
        if not depth:
            return at - 1 if words[at - 2] in ('(', ',') else None
    return None
