"""A SCPI instrument: the grammar, the error queue and the status register."""

import inspect
import re
from collections.abc import Callable, Mapping

from hil.sim_backends.emulators.dialogue import InstrumentSettings, LineServer

Reply = str | bytes | None
Handler = Callable[..., Reply]  # takes the header's numeric suffixes, then the parameters

_MAX_ERRORS = 20
_STATUS_BITS = {1: 32, 2: 16, 4: 4}  # of *ESR?, by an error number's hundreds
_MULTIPLES = {"": 1.0, "K": 1e3, "M": 1e6, "G": 1e9}  # before HZ, M is mega
_MESSAGES = {
    -104: "Data type error",
    -109: "Missing parameter",
    -108: "Parameter not allowed",
    -113: "Undefined header",
    -200: "Execution error",
    -211: "Trigger ignored",
    -222: "Data out of range",
    -224: "Illegal parameter value",
    -350: "Queue overflow",
    -410: "Query INTERRUPTED",
    -420: "Query UNTERMINATED",
}


class ScpiError(Exception):
    """A refused command. The argument is its SCPI error number."""


def number(text: str) -> float:
    """A numeric parameter, with or without a unit."""
    match = re.fullmatch(
        r"([+-]?(?:\d+\.?\d*|\.\d+)(?:E[+-]?\d{1,2})?)\s*(?:([KMG]?)HZ|DBM|S)?", text.upper()
    )
    if not match:
        raise ScpiError(-104)
    return float(match[1]) * _MULTIPLES[match[2] or ""]


def choice(text: str, *keywords: str) -> str:
    """The short form of the keyword, such as `SINGle`, that `text` spells."""
    for keyword in keywords:
        if text.upper() in (_short(keyword), keyword.upper()):
            return _short(keyword)
    raise ScpiError(-224)


def boolean(text: str) -> bool:
    return choice(text, "ON", "OFF", "1", "0") in ("ON", "1")


def _short(keyword: str) -> str:
    return re.sub("[a-z]", "", keyword)


def _pattern(header: str) -> re.Pattern[str]:
    """Match a header as manuals print it, with `#` for channel 1 and `<n>` for any suffix."""
    symbols = {"[": "(?:", "]": ")?", "#": "1?", "<n>": r"(\d{0,4})", "?": r"\?", "*": r"\*"}

    def translated(token: re.Match[str]) -> str:
        return symbols.get(token[0]) or f"(?:{token[0].upper()}|{_short(token[0])})"

    return re.compile(re.sub(r"<n>|[\[\]#?*]|[A-Za-z]+", translated, header))


def _split(text: str, separator: str) -> list[str]:
    parts = re.findall(rf"""(?:'[^']*'|"[^"]*"|[^{separator}])+""", text)
    return [part.strip() for part in parts if part.strip()]


class ScpiServer(LineServer):
    """A refused query has no reply; like any refused command, it leaves only an error."""

    parameter_separator = ","
    reply_separator = b";"
    block_line_feed = True
    # As LibreVNA-GUI before 1.6: a line for every command, and a path that outlasts its line.
    answers_every_command = False

    def __init__(
        self, settings: InstrumentSettings, name: str = "", error_queue: bool = True
    ) -> None:
        super().__init__(settings, name)
        self.errors: list[int] = []
        self._status = 0
        self._path = ""  # a header without a colon continues from the last one
        self._error_queue = error_queue
        self._commands: list[tuple[re.Pattern[str], Handler]] = []
        self.learn({"*CLS": self._clear, "*ESR?": self._read_status})
        if error_queue:
            self.learn({"SYSTem:ERRor[:NEXT]?": self._next_error})

    def learn(self, commands: Mapping[str, Handler]) -> None:
        """Add commands, keyed by headers such as `[SENSe#:]FREQuency:STARt?`."""
        self._commands += [(_pattern(header), handler) for header, handler in commands.items()]

    def answer(self, line: str) -> bytes:
        replies: list[str | bytes] = []
        if not self.answers_every_command:
            self._path = ""
        for command in _split(line, ";"):
            header, *rest = command.split(maxsplit=1)
            if not header.startswith("*"):
                header = header[1:] if header.startswith(":") else self._path + header
                self._path = header[: header.rfind(":") + 1]
            elif self.answers_every_command:
                self._path = ""
            parameters = [p.strip("'\"") for p in _split("".join(rest), self.parameter_separator)]
            try:
                reply = self._run(header.upper(), parameters)
            except ScpiError as error:
                self._note(error.args[0])
                reply = "ERROR" if self.answers_every_command else None
            if reply is not None or self.answers_every_command:
                replies.append(reply or "")
        if not replies:
            return b""
        end = b"\n" if self.block_line_feed or isinstance(replies[-1], str) else b""
        encoded = [reply.encode() if isinstance(reply, str) else reply for reply in replies]
        return self.reply_separator.join(encoded) + end

    def refuse(self) -> bytes:
        self._note(-200)
        return b""

    def query_error(self, code: int) -> None:
        self._note(code)

    def _run(self, header: str, parameters: list[str]) -> Reply:
        for pattern, handler in self._commands:
            if match := pattern.fullmatch(header):
                arguments = [*(int(suffix or 1) for suffix in match.groups()), *parameters]
                try:
                    inspect.signature(handler).bind(*arguments)
                except TypeError as error:
                    raise ScpiError(-109 if "missing" in str(error) else -108) from error
                return handler(*arguments)
        raise ScpiError(-113)

    def _note(self, code: int) -> None:
        self._status |= _STATUS_BITS[-code // 100] if self._error_queue else 32
        self.errors[_MAX_ERRORS - 1 :] = [code if len(self.errors) < _MAX_ERRORS else -350]

    def _clear(self) -> None:
        self.errors, self._status = [], 0

    def _read_status(self) -> str:
        status, self._status = self._status, 0
        return str(status)

    def _next_error(self) -> str:
        code = self.errors.pop(0) if self.errors else 0
        return f'{code:+d},"{_MESSAGES.get(code, "No error")}"'
