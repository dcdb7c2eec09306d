"""A lab's own board, whose frame is written in the bench file."""

import time

import numpy as np
from pydantic import Field

from hil.common.errors import InputError
from hil.drivers.contracts import Context
from hil.drivers.specs import SurfaceSettings
from hil.drivers.surfaces.board import Board, ReplyError
from hil.drivers.surfaces.frames import FrameFormat, FrameSettings
from hil.drivers.transports import LineSettings

_BOOT_S = 2.5  # an Arduino's bootloader takes up to two seconds
_BUFFER_BYTES = 64  # an Arduino's, of which one byte stays free


class TemplateSettings(SurfaceSettings, LineSettings, FrameSettings):
    """A surface, an address and a frame."""

    boot_s: float | None = Field(None, ge=0, le=120)


class TemplateBoard(Board):
    """A reset shows as a greeting or other stray bytes, a lost line, or a wrong read-back."""

    Settings = TemplateSettings
    advice = "check the address, the baud rate, and the frame's prefix, terminator and reply"

    def __init__(self, name: str, settings: TemplateSettings, context: Context) -> None:
        spec = settings.spec(context.frequency_hz, context.folder)
        super().__init__(name, spec, settings.settle_s, settings.transport(), settings.retries)
        if settings.greeting and self.line.message_based:
            raise InputError(
                f"a board at {self.line.address} speaks only when asked, so remove greeting; "
                "a query lets the driver notice a reset"
            )
        self._format = FrameFormat(settings, spec)
        # Opening a serial port can reset a board. One that never answers would lose frames unseen.
        unseen = self.line.baud and not settings.reply
        usual_s = _BOOT_S if settings.greeting or unseen else 0.0
        self._boot_s = usual_s if settings.boot_s is None else settings.boot_s
        length = len(self._request(0, self._format.payloads(self._widest_codes())[0]))
        is_serial = self.line.baud or isinstance(settings.port, str)
        if is_serial and settings.chunk_bytes is None and length >= _BUFFER_BYTES:
            self.overrun_advice = (
                f"A frame of {length} bytes overruns an Arduino's {_BUFFER_BYTES}-byte buffer if "
                "the sketch reads slowly: try chunk_bytes = 60"
            )

    def identity(self) -> dict[str, str]:
        return {**super().identity(), "model": "template board"}

    def write(self, codes: np.ndarray) -> None:
        if self._format.settings.query and not self._format.settings.greeting:
            self._audit()  # the new pattern would hide a silent reset for good
        super().write(codes)

    def _widest_codes(self) -> np.ndarray:
        return np.full(self.spec.shape, self._format.values.argmax())

    def _request(self, frame: int, cells: bytes) -> bytes:
        return self._format.text("prefix", frame) + cells + self._format.text("terminator", frame)

    def _greet(self) -> None:
        if self.line.undisturbed:
            return
        greeting, heard = self._format.text("greeting"), b""
        if not greeting:
            time.sleep(self._boot_s)
            return
        deadline_s = time.monotonic() + self._boot_s
        while not heard.endswith(greeting) and (left_s := deadline_s - time.monotonic()) > 0:
            heard += self.line.read(1, left_s)

    def _latch(self, codes: np.ndarray) -> None:
        for frame, cells in enumerate(self._format.payloads(codes)):
            self._exchange(self._request(frame, cells), self._format.text("reply", frame))

    def _prove(self, codes: np.ndarray) -> None:
        settings = self._format.settings
        if settings.query:
            self._verify(codes)
        elif settings.reply and (settings.greeting or not self.line.baud):
            self._latch(codes)  # a restart shows as silence, a greeting or a lost connection

    def _verify(self, codes: np.ndarray) -> None:
        text, settings = self._format.text, self._format.settings
        for frame, cells in enumerate(self._format.payloads(codes) if settings.query else []):
            wanted = text("query_prefix", frame) + cells + text("terminator", frame)
            self.line.send(text("query", frame))
            if not (answer := self.line.read(len(wanted))):
                raise self._wrong(answer, "its pattern")
            if answer != wanted and (
                settings.encoding != "hex" or answer.upper() != wanted.upper()
            ):
                raise ReplyError(f"it read back {answer[:80]!r} after being sent {cells[:80]!r}")
