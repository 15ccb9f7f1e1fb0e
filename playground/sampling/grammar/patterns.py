"""Regular expressions: ASCII classes, and the patterns of a schema's string formats."""

import re

_CLASSES = {"d": "0-9", "w": "0-9A-Za-z_", "s": r"\x20\t\n\r\f\v"}
_PARTS = re.compile(r"(?s)-?\\.|\[\^?\]?|\]")
_DECIMAL, _DECIMAL_LENGTH = "^(?!^[-+.]*$)[+-]?0*", re.compile(r"\(\?=([^()]*)\)")


def with_ascii_classes(pattern: str) -> str:
    """The regex with ASCII-only character classes, as llguidance's digit class takes any script's digits."""
    depth = 0

    def replaced(match: re.Match[str]) -> str:
        nonlocal depth
        part = match[0]
        if "\\" not in part:
            depth = max(0, depth - 1) if part == "]" else depth + 1
        elif part[-1] in "dwsDWS":
            dash, group = r"\-" * (part[0] == "-"), f"[{'^' * part[-1].isupper()}{_CLASSES[part[-1].lower()]}]"
            return dash + (group if depth else f"(?-i:{group})")  # without case, k also matches the kelvin sign
        return part

    return _PARTS.sub(replaced, pattern)


def without_decimal_lookahead(pattern: str) -> list[str]:
    """Regexes without look-aheads that together equal pydantic 2.12's Decimal pattern; any other pattern as it is."""
    if not pattern.startswith(_DECIMAL):
        return [pattern]
    rest = pattern.removeprefix(_DECIMAL)
    lengths = [f"^[+-]?0*{ahead}" for ahead in _DECIMAL_LENGTH.findall(rest)]
    return [f"^[+-]?0*({_DECIMAL_LENGTH.sub('', rest)})$", "[0-9]", *lengths]


def _uuid(version: str, variant: str) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


def _base64(letter: str) -> str:
    return f"({letter}{{4}})*({letter}[AQgw]==|{letter}{{2}}[AEIMQUYcgkosw048]=)?"


_HEX = "[0-9a-fA-F]"
_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_DAY = "(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_DATE = f"({_YEAR}-({_DAY})|([0-9]{{2}}{_FOURTH}|{_FOURTH}00)-02-29)"
_MINUTE = "([01][0-9]|2[0-3]):[0-5][0-9]"
_CLOCK = rf"{_MINUTE}:[0-5][0-9](\.[0-9]+)?"
_TIME = f"{_CLOCK}([zZ]|[+-]{_MINUTE})"
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"({_OCTET}\.){{3}}{_OCTET}"
_GROUP = f"{_HEX}{{1,4}}"
_IPV6 = "({})".format(
    "|".join(
        [f"({_GROUP}:){{7}}{_GROUP}", f"({_GROUP}:){{1,7}}:", f":(:{_GROUP}){{1,7}}", "::"]
        + [f"({_GROUP}:){{{before}}}(:{_GROUP}){{1,{7 - before}}}" for before in range(1, 7)]
    )
)
_INTERFACE4, _INTERFACE6 = f"{_IPV4}/(3[0-2]|[12]?[0-9])", f"{_IPV6}/(12[0-8]|1[01][0-9]|[1-9]?[0-9])"


def _network4(bits: int) -> str:
    """A regex for IPv4 networks, whose address has no bit set after its prefix."""
    whole, rest = divmod(bits, 8)
    partial = [f"({'|'.join(map(str, range(0, 256, 256 >> rest)))})"] if rest else []
    return r"\.".join(([_OCTET] * whole + partial + ["0"] * 4)[:4]) + f"/{bits}"


_NETWORK4 = "|".join(map(_network4, range(33)))
_NETWORK6 = "|".join(["::/0", f"{_IPV6}/128", *(f"({_GROUP}:){{1,{count}}}:/{16 * count}" for count in range(1, 8))])
_LABEL = "[a-zA-Z0-9]([a-zA-Z0-9]|-[a-zA-Z0-9]){0,30}"
_HOST = rf"({_LABEL}\.)*[a-zA-Z]{{2,24}}"
_URL_CHARACTER = f"([a-zA-Z0-9._~!$&'()*+,;=:@/?-]|%{_HEX}{{2}})"
_AFTER_SCHEME = f"://({_HOST}|{_IPV4})(:[1-5]?[0-9]{{1,4}})?([/?]{_URL_CHARACTER}*)?(#{_URL_CHARACTER}*)?"
_DIGITS = "(0|[1-9][0-9]*)"

WEB_ADDRESS = f"^https?{_AFTER_SCHEME}$"
FREE_FORMATS = ("path", "binary", "password")  # any string is one
LLGUIDANCE_FORMATS = ("duration", "email", "hostname", "uri")
# llguidance lacks most of these, and its dates and times include year 0, any 29 February and second 60.
FORMATS = {
    name: f"^({pattern})$"
    for name, pattern in {
        "date": _DATE,
        "time": _TIME,
        "date-time": f"{_DATE}[tT]{_TIME}",
        "date-time-local": f"{_DATE}T{_CLOCK}",
        "uuid": _uuid(_HEX, _HEX),
        **{f"uuid{version}": _uuid(version, "[89abAB]") for version in "12345678"},
        "ipv4": _IPV4,
        "ipv6": _IPV6,
        "ipvanyaddress": f"{_IPV4}|{_IPV6}",
        "ipv4interface": _INTERFACE4,
        "ipv6interface": _INTERFACE6,
        "ipvanyinterface": f"{_INTERFACE4}|{_INTERFACE6}",
        "ipv4network": _NETWORK4,
        "ipv6network": _NETWORK6,
        "ipvanynetwork": f"{_NETWORK4}|{_NETWORK6}",
        "base64": _base64("[A-Za-z0-9+/]"),
        "base64url": _base64("[A-Za-z0-9_-]"),
        "fraction": f"-?{_DIGITS}(/[1-9][0-9]*)?",
        **dict.fromkeys(("url", "multi-host-uri"), f"[a-z][a-z0-9+]*{_AFTER_SCHEME}"),
    }.items()
}
