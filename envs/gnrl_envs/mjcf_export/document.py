"""The XML document of an exported file, with asset paths that resolve from the output directory."""

import os
from pathlib import Path

from lxml import etree

from gnrl_envs.loading.loader import RobotFile
from gnrl_envs.loading.xml_parsing import parse_xml
from gnrl_envs.output_suppression import suppress_mujoco_warnings

ASSET_DIRECTORIES = {"mesh": "meshdir", "hfield": "meshdir", "skin": "meshdir", "texture": "texturedir"}
"""The compiler attribute that holds the directory of each kind of asset."""


def read_source_document(file: RobotFile, output_directory: Path) -> etree._Element:
    """Return the MJCF document of `file`, with its comments, and with its includes inlined."""
    root = parse_xml(file.path, keep_comments=True)
    inline_includes(root, file)
    set_asset_directories(root, file, output_directory)
    return root


def list_source_paths(file: RobotFile) -> list[Path]:
    """Return the path of `file`, and of the files that it includes or attaches."""
    root = parse_xml(file.path)
    included_paths = inline_includes(root, file) if file.ratings is None else []
    attached_paths = [file.path.parent / name for name in root.xpath("asset/model/@file")]
    return [path for path in (file.path, *included_paths, *attached_paths) if path.exists()]


def inline_includes(root: etree._Element, file: RobotFile) -> list[Path]:
    """Replace each <include> in `root`, the document of `file`, by its content, and return their paths."""
    included_paths = []
    while (include := root.find(".//include")) is not None:
        included_paths.append(file.path.parent / include.get("file").replace("\\", "/"))
        included_root = parse_xml(included_paths[-1], keep_comments=True)
        rebase_included_paths(included_root, file, included_paths[-1].parent)
        leading_comments = list(included_root.itersiblings(etree.Comment, preceding=True))[::-1]
        parent = include.getparent()
        index = parent.index(include)
        parent[index : index + 1] = [*leading_comments, *included_root]
    return included_paths


def generate_document(file: RobotFile, output_directory: Path) -> etree._Element:
    """Return the MJCF document that MuJoCo writes for `file.spec`, which has no comments."""
    with suppress_mujoco_warnings():
        root = etree.fromstring(file.spec.to_xml())
    mesh_directory = (file.path.parent / file.spec.meshdir).resolve()
    for mesh in root.iterfind("asset/mesh[@file]"):
        if mesh.get("name") in file.mesh_paths:
            mesh.set("file", make_relative_path(file.mesh_paths[mesh.get("name")], mesh_directory))
    set_asset_directories(root, file, output_directory)
    return root


def rebase_included_paths(root: etree._Element, file: RobotFile, included_directory: Path) -> None:
    """Rewrite the paths in an included document that MuJoCo resolves from that document's directory."""
    for element, attribute in list_path_attributes(root, "include"):
        subdirectory = getattr(file.spec, ASSET_DIRECTORIES.get(element.tag, ""), "")
        default_directory = file.path.absolute().parent / subdirectory
        name = element.get(attribute)
        if not (default_directory / name).exists() and (included_directory / name).exists():
            element.set(attribute, make_relative_path(included_directory / name, default_directory))


def list_path_attributes(root: etree._Element, *other_tags: str) -> list[tuple[etree._Element, str]]:
    """Return each asset or element of `other_tags` that names a file, with the name of that attribute."""
    return [
        (element, attribute)
        for element in root.iter(*ASSET_DIRECTORIES, *other_tags)
        for attribute in element.attrib
        if attribute.startswith("file")
    ]


def set_asset_directories(root: etree._Element, file: RobotFile, output_directory: Path) -> None:
    """Point the compiler's asset directories in `root` from `output_directory` to those of `file`."""
    compilers = root.findall("compiler")
    for attribute in {ASSET_DIRECTORIES[element.tag] for element, _ in list_path_attributes(root)}:
        if not compilers:
            compilers = [etree.Element("compiler")]
            compilers[0].tail = root.text
            root.insert(0, compilers[0])
        asset_directory = file.path.parent / getattr(file.spec, attribute)
        # A later <compiler> overrides an earlier one.
        compilers[-1].set(attribute, make_relative_path(asset_directory, output_directory))


def make_relative_path(path: Path, start_directory: Path) -> str:
    """Return the path from `start_directory` to `path`, with forward slashes."""
    return Path(os.path.relpath(path.resolve(), start_directory.resolve())).as_posix()


def serialize_document(root: etree._Element) -> str:
    """Return the text of the document of `root`, including comments outside the root element."""
    return etree.tostring(root.getroottree(), encoding="unicode", pretty_print=True)
