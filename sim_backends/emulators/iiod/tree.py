"""An IIO context as clients see it: devices, channels and text attributes."""

import errno
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, SubElement, tostring

# libiio validates the description, and complains on stderr of whatever is undeclared.
_ELEMENTS = {
    "context": ("(context-attribute|device)*", "name description"),
    "context-attribute": ("EMPTY", "name value"),
    "device": ("(channel|attribute|debug-attribute)*", "id name"),
    "channel": ("(scan-element|attribute)*", "id type name"),
    "scan-element": ("EMPTY", "index format"),
    "attribute": ("EMPTY", "name"),
    "debug-attribute": ("EMPTY", "name"),
}


def refusal(code: int = errno.EINVAL) -> OSError:
    """The error that reaches a client as `-code`."""
    return OSError(code, os.strerror(code))


@dataclass(frozen=True)
class Attribute:
    """A text value. One without `write` is read-only."""

    read: Callable[[], object]
    write: Callable[[str], None] | None = None


Attributes = dict[str, Attribute]


@dataclass
class Channel:
    """A channel. One with a sample `format` can be streamed."""

    id: str
    output: bool
    attributes: Attributes
    name: str = ""
    format: str = ""


@dataclass
class Device:
    """A device, with its streamed channels first."""

    name: str
    channels: list[Channel]
    attributes: Attributes = field(default_factory=dict)
    debug: Attributes = field(default_factory=dict)

    def find(self, address: list[str]) -> Attribute:
        """The attribute that the words after a READ's or a WRITE's device name."""
        *place, name = address
        tables = {(): self.attributes, ("DEBUG",): self.debug} | {
            ("OUTPUT" if c.output else "INPUT", c.id): c.attributes for c in self.channels
        }
        if attribute := tables.get(tuple(place), {}).get(name):
            return attribute
        raise refusal(errno.ENOENT)


class Value:
    """A setting that is checked when written, and calls `changed` afterwards."""

    def __init__(self, value: object, changed: Callable[[], None] = lambda: None) -> None:
        self._text, self._changed = str(value), changed

    def __float__(self) -> float:
        return float(self._text)

    def __str__(self) -> str:
        return self._text

    def set(self, value: object) -> None:
        self._text = str(value)
        self._changed()

    def choice(self, *allowed: object) -> Attribute:
        """As an attribute that takes one of a few words."""

        def write(text: str) -> None:
            if text not in map(str, allowed):
                raise refusal()
            self.set(text)

        return Attribute(lambda: self, write)

    def whole(self, low: int, high: int, step: int = 1) -> Attribute:
        """As an attribute that takes an integer in a range, and rounds it down to `step`."""
        return Attribute(lambda: self, lambda t: self.set(within(int(t), low, high) // step * step))


def within(number: float, low: float, high: float) -> float:
    """`number`, unless it is out of range."""
    if not low <= number <= high:
        raise refusal()
    return number


def constant(value: object) -> Attribute:
    return Attribute(lambda: value)


def describe(facts: Mapping[str, str], devices: Mapping[str, Device]) -> bytes:
    """The XML that answers PRINT. `devices` are keyed by id."""

    def add(parent: Element, tag: str, names: Iterable[str]) -> None:
        for name in names:
            SubElement(parent, tag, name=name)

    root = Element("context", name="network", description="metahil emulator")
    for name, value in facts.items():
        SubElement(root, "context-attribute", name=name, value=value)
    for device_id, device in devices.items():
        node = SubElement(root, "device", id=device_id, name=device.name)
        for index, channel in enumerate(device.channels):
            kind = "output" if channel.output else "input"
            child = SubElement(node, "channel", id=channel.id, type=kind)
            if channel.name:
                child.set("name", channel.name)
            if channel.format:
                SubElement(child, "scan-element", index=str(index), format=channel.format)
            add(child, "attribute", channel.attributes)
        add(node, "attribute", device.attributes)
        add(node, "debug-attribute", device.debug)
    declared = "".join(
        f"<!ELEMENT {tag} {content}>"
        + "".join(f"<!ATTLIST {tag} {key} CDATA #IMPLIED>" for key in keys.split())
        for tag, (content, keys) in _ELEMENTS.items()
    )
    return f'<?xml version="1.0"?><!DOCTYPE context [{declared}]>'.encode() + tostring(root)
