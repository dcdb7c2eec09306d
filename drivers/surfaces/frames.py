"""A board's frame as its bench file describes it, and the encoder that follows from that."""

from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field, NonNegativeInt

from hil.common.errors import InputError
from hil.common.geometry import SurfaceSpec
from hil.common.settings import Settings

LAYER = "{layer}"  # in a text, the layer's number as decimal digits
LAYER_BYTE = "{layer_byte}"  # the same as one byte


def _one_byte_each(text: str) -> str:
    if any(ord(letter) > 255 for letter in text):
        raise InputError("each character is sent as one byte, so none may be above \\u00FF")
    if any(escape in text for escape in ("\\n", "\\r", "\\x", "\\u00")):
        raise InputError(
            'this holds a backslash as text; use double quotes, as in "\\r\\n" or "\\u00AA"'
        )
    return text


Text = Annotated[str, Field(max_length=1024), AfterValidator(_one_byte_each)]


class FrameSettings(Settings):
    """A frame is `prefix`, the cells, `terminator`. The board answers it with `reply`."""

    prefix: Text = ""
    encoding: Literal["hex", "bit", "decimal", "byte"]
    separator: Text = ""
    terminator: Text = "\n"
    reply: Text  # empty for a board that answers nothing
    order: Literal["rows", "columns", "snake_rows", "snake_columns"] | tuple[int, ...] = "rows"
    start: Literal["top_left", "top_right", "bottom_left", "bottom_right"] = "top_left"
    values: tuple[Annotated[int, Field(ge=0, lt=2**16)], ...] | None = None  # sent for each code
    cell_bits: int | None = Field(None, ge=1, le=16)
    bit_order: Literal["msb_first", "lsb_first"] = "msb_first"
    first_layer: NonNegativeInt = Field(0, le=200)
    greeting: Text = ""  # sent by the board when it boots or is connected to
    query: Text = ""  # answered by `query_prefix`, the cells and `terminator`
    query_prefix: Text = ""


class FrameFormat:
    """Turns the codes of one surface into frames: one for all layers, or one for each."""

    def __init__(self, settings: FrameSettings, spec: SurfaceSpec) -> None:
        self.settings = settings
        self.by_layer = LAYER in settings.prefix or LAYER_BYTE in settings.prefix
        self.frames = spec.layers if self.by_layer else 1
        self.order = _order(settings, spec)  # [cells], each one's index counted row by row
        self.values = np.array(range(spec.levels) if settings.values is None else settings.values)
        if len(set(self.values)) != spec.levels or len(self.values) != spec.levels:
            raise InputError(f"values needs {spec.levels} different numbers, one for each code")
        needed = int(self.values.max()).bit_length()
        whole = 8 if settings.encoding == "byte" else 1
        if settings.encoding == "hex" and settings.separator:
            whole = 4
        self.cell_bits = settings.cell_bits or needed + -needed % whole
        if self.cell_bits < needed:
            raise InputError(f"cell_bits is {self.cell_bits}, but the values need {needed}")
        if settings.separator and self.cell_bits % whole:
            raise InputError(f"with a separator, cell_bits must be a multiple of {whole}")
        if settings.encoding == "decimal" and self.values.max() > 9 and not settings.separator:
            raise InputError("decimal values above 9 need a separator")
        if self.frames > 1 and settings.query and self.text("query", 0) == self.text("query", 1):
            raise InputError(f"the frames go layer by layer, so query needs {LAYER} too")

    def text(self, key: str, frame: int = 0) -> bytes:
        """One of the settings' texts as bytes, with the layer of `frame` filled in."""
        number = frame + self.settings.first_layer
        text: str = getattr(self.settings, key)
        return text.replace(LAYER, str(number)).replace(LAYER_BYTE, chr(number)).encode("latin-1")

    def payloads(self, codes: np.ndarray) -> list[bytes]:
        """The cells of each frame, for valid `codes` `[layers, rows, cols]`."""
        ordered = self.values[codes.reshape(len(codes), -1)[:, self.order]]
        return [self._encoded(values) for values in ordered.reshape(self.frames, -1)]

    def _encoded(self, values: np.ndarray) -> bytes:
        encoding, separator = self.settings.encoding, self.text("separator")
        if encoding == "decimal":
            return separator.join(b"%d" % value for value in values.tolist())
        # Either way round, the bits form one stream that is then cut into digits or bytes.
        step = 1 if self.settings.bit_order == "lsb_first" else -1
        bits = (values[:, None] >> np.arange(self.cell_bits)[::step] & 1).ravel()
        size = {"bit": 1, "hex": 4, "byte": 8}[encoding]
        words = np.pad(bits, (0, -len(bits) % size)).reshape(-1, size)
        numbers = (words @ 2 ** np.arange(size)[::step]).astype(np.uint8)
        if encoding != "byte":
            numbers = np.frombuffer(b"0123456789ABCDEF", np.uint8)[numbers]
        if not separator:
            return numbers.tobytes()
        return separator.join(cell.tobytes() for cell in numbers.reshape(len(values), -1))


def _order(settings: FrameSettings, spec: SurfaceSpec) -> np.ndarray:
    if isinstance(settings.order, tuple):
        if sorted(settings.order) != list(range(spec.cells)):
            raise InputError(f"order must list the cells 0 to {spec.cells - 1}, once each")
        if settings.start != "top_left":
            raise InputError("start has no meaning when order lists the cells")
        return np.array(settings.order)
    grid = np.arange(spec.cells).reshape(spec.rows, spec.cols)
    grid = grid[
        :: -1 if "bottom" in settings.start else 1, :: -1 if "right" in settings.start else 1
    ]
    grid = (grid.T if "columns" in settings.order else grid).copy()
    if "snake" in settings.order:
        grid[1::2] = grid[1::2, ::-1]
    return grid.ravel()
