"""XML parsing of robot files, and the size limits that are checked before MuJoCo reads them."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import chardet
from lxml import etree

from gnrl.data.logs.table import ENCODINGS

MAX_XML_BYTES = 16 << 20
"""The size limit of each XML file. Meshes have their own limit."""
MAX_PART_COUNTS = {"bodies": 1_000, "geoms": 10_000}
"""The limit on each kind of part."""
PART_TAGS = {"body": "bodies", "link": "bodies", "geom": "geoms", "collision": "geoms", "visual": "geoms"}
"""The kind of part that each MJCF or URDF tag counts as."""
IGNORED_XML_ERRORS = {
    "ERR_HYPHEN_IN_COMMENT",
    "ERR_RESERVED_XML_NAME",
    "NS_ERR_UNDEFINED_NAMESPACE",
    "WAR_NS_URI",
}
"""The libxml2 errors that MuJoCo tolerates, and that published robot files contain."""


def read_as_utf8(path: Path) -> bytes:
    """Return the contents of a robot file, transcoded to UTF-8.

    Raises:
        FileNotFoundError: If it is missing.
        ValueError: If it exceeds `MAX_XML_BYTES`.
    """
    if not path.is_file():
        raise FileNotFoundError(f"There is no robot file at {path}.")
    if path.stat().st_size > MAX_XML_BYTES:
        raise ValueError(
            f"{path} is over the limit of {MAX_XML_BYTES >> 20} MiB for a robot file. "
            "Move its meshes into files of their own."
        )
    content = path.read_bytes()
    encoding = chardet.detect(content, include_encodings=ENCODINGS)["encoding"]
    return content.decode(encoding or "utf-8", errors="replace").encode()


def parse_xml(path: Path, keep_comments: bool = False) -> etree._Element:
    """Return the root element of a robot file, with its comments only if `keep_comments`.

    Raises:
        FileNotFoundError: If the file is missing.
        ValueError: If it is too large, is malformed or contains xacro macros.
    """
    parser = etree.XMLParser(
        encoding="utf-8",
        recover=True,
        resolve_entities=False,
        remove_comments=not keep_comments,
        huge_tree=True,
    )
    root = etree.fromstring(read_as_utf8(path) or b" ", parser)
    for error in parser.error_log.filter_from_errors():
        if error.type_name not in IGNORED_XML_ERRORS:
            raise ValueError(f"Cannot read {path} as XML, at line {error.line}: {error.message.strip()}.")
    if any(element.prefix == "xacro" or "xacro:" in element.tag for element in root.iter(etree.Element)):
        raise ValueError(f"{path} contains xacro macros. Expand them first: xacro {path} > robot.urdf")
    return root


def read_robot_name(root: etree._Element, path: Path) -> str:
    """Return the name that the file declares, without the word "scene".

    If that leaves nothing, the name comes from an included file, the file name or the directory.
    """

    def iterate_names() -> Iterator[str]:
        yield root.get("name" if root.tag == "robot" else "model", "")
        for name in root.xpath("include/@file | asset/model/@file"):
            if (included_path := path.parent / name).is_file():
                yield parse_xml(included_path).get("model", "")
        yield path.stem
        yield path.absolute().parent.name

    names = (re.sub(r"(?i)(^|[\s_-])scene$", "", name.strip()).strip() for name in iterate_names())
    return next((name for name in names if name not in ("", "MuJoCo Model")), path.stem)


def validate_model_size(root: etree._Element, path: Path) -> None:
    """Check the part counts of the document `root`, which was read from `path`.

    Raises:
        FileNotFoundError: If an included file is missing.
        ValueError: If a count exceeds `MAX_PART_COUNTS`, or if includes form a cycle.
    """
    parts = PartCounter(path).count_parts(root, path)
    for part, max_count in MAX_PART_COUNTS.items():
        if parts[part] > max_count:
            raise ValueError(
                f"{path} has {parts[part]:,} {part}, and the limit is {max_count:,}. Remove or merge some."
            )


class PartCounter:
    """Counts bodies and geoms through includes, attached models and replication, without expanding them."""

    def __init__(self, main_path: Path) -> None:
        self.main_path = main_path
        self.counts_by_file: dict[Path, Counter[str] | None] = {main_path.resolve(): None}
        self.max_model_counts: Counter[str] = Counter()

    def count_parts(self, root: etree._Element, path: Path) -> Counter[str]:
        """Return the count of each kind of part in the document `root`, which was read from `path`."""
        # An attachment counts as the largest of the models that it could name.
        for model in root.findall("asset/model[@file]"):
            self.max_model_counts |= self._count_file(model.get("file"), path)
        total: Counter[str] = Counter()
        pending = [(root, 1)]
        while pending:
            element, copies = pending.pop()
            if element.tag in ("replicate", "composite", "flexcomp"):
                counts = element.get("count", "").split()
                copies *= math.prod(int(count) for count in counts if count.isdecimal())
            if element.tag in PART_TAGS:
                total[PART_TAGS[element.tag]] += copies
            elif element.tag in ("composite", "flexcomp"):
                total["bodies"] += copies
            elif element.tag in ("include", "attach"):
                nested_counts = (
                    self._count_file(element.get("file", ""), path)
                    if element.tag == "include"
                    else self.max_model_counts
                )
                total.update({part: copies * number for part, number in nested_counts.items()})
            pending += [(child, copies) for child in element]
        return total

    def _count_file(self, name: str, including_path: Path) -> Counter[str]:
        candidates = [
            directory / name.replace("\\", "/")
            for directory in (self.main_path.parent, including_path.parent)
        ]
        path = next((candidate.resolve() for candidate in candidates if candidate.is_file()), None)
        if path is None:
            raise FileNotFoundError(
                f"{including_path} includes {name}, but there is no file at {candidates[-1]}."
            )
        if path not in self.counts_by_file:
            self.counts_by_file[path] = None
            self.counts_by_file[path] = self.count_parts(parse_xml(path), path)
        parts = self.counts_by_file[path]
        if parts is None:
            raise ValueError(f"{path} includes itself, through {including_path}. Remove one of the includes.")
        return parts
