"""List the photos below a directory, and count the files that are skipped, by kind."""

import os
import posixpath
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import translate
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from topcap_engine.common.errors import InvalidFileError
from topcap_engine.common.files import get_suffix
from topcap_engine.common.photos import is_photo_name
from topcap_engine.common.plurals import format_count
from topcap_engine.common.progress import logger
from topcap_engine.common.raw import is_raw_name

type Globs = str | Iterable[str]

# Thumbnails, deleted files and snapshots of Synology, QNAP, Windows, macOS and Lightroom.
_SYSTEM_DIRECTORY_PATTERN = re.compile(
    r"@eadir|#recycle|#snapshot|@recycle|@recently-snapshot|\$recycle\.bin"
    r"|system volume information|__macosx|lost\+found|.*\.lrdata"
)
_UNSUPPORTED_SUFFIXES = {
    "video": "3gp avi flv m2ts m4v mkv mov mp4 mpeg mpg mts webm wmv",
    "JPEG XL": "jxl",
    "JPEG 2000": "j2k jp2 jpf jpx",
    "Photoshop": "psb psd",
    "PDF": "pdf",
    "vector image": "ai eps svg",
    "other image format": "dcm dds exr hdr ico jxr pbm pcx pgm pnm ppm qoi tga x3f xcf",
    "archive": "7z rar tar tgz zip",
}
_KINDS_BY_SUFFIX = {
    f".{suffix}": kind
    for kind, suffixes in _UNSUPPORTED_SUFFIXES.items()
    for suffix in suffixes.split()
}
_CAMERA_OUTPUT_SUFFIXES = {".jpg", ".jpeg", ".heic", ".heif", ".hif"}
# Each matches a mask's normalized name, and gives the stem of the photo that it would belong to.
_MASK_PATTERNS = (
    (re.compile(r"(.+)(?:-masklabel|-condlabel|[-_.]mask)\.png"), r"\1"),
    (re.compile(r"(.*/|)masks?/([^/]+)\.png"), r"\1\2"),
    (re.compile(r"(.*/|)masks?/([^/]+)\.png"), r"\1images/\2"),
)


@dataclass(frozen=True)
class Listing:
    """The files below a directory. Names are sorted relative paths with forward slashes.

    Attributes:
        filenames: Every file that is not hidden, excluded, special or in a system directory.
        photo_names: The photos among them, without training masks and paired RAW files.
        raw_pairs: The name of the JPEG or HEIF photo that represents each paired RAW file.
        skipped: The number of skipped entries of each kind, such as "video". Files that hold no
            picture, such as sidecars, are not counted.
    """

    filenames: list[str]
    photo_names: list[str]
    raw_pairs: dict[str, str]
    skipped: Counter[str]


class _Directory(NamedTuple):
    """A directory that is waiting to be listed."""

    prefix: str  # its relative path with a trailing slash, or "" for the root
    real_path: str
    is_excluded: bool


def list_directory(directory: Path, exclude: Globs = ()) -> Listing:
    """List the files below `directory`. Links are followed, but no directory is visited twice.

    Args:
        directory: The directory to list.
        exclude: Case-insensitive globs. A file or directory is skipped if one matches its relative
            path, or any trailing part of that path.
    """
    skipped: Counter[str] = Counter()
    filenames = sorted(_walk_directory(directory, _compile_globs(exclude, directory), skipped))
    candidates = [name for name in filenames if is_photo_name(name)]
    raw_pairs = find_raw_pairs(candidates)
    masks = _find_masks(candidates)
    skipped += Counter({"RAW beside its JPEG": len(raw_pairs), "training mask": len(masks)})
    skipped.update(filter(None, (_KINDS_BY_SUFFIX.get(get_suffix(name)) for name in filenames)))
    photo_names = [name for name in candidates if name not in raw_pairs and name not in masks]
    return Listing(filenames, photo_names, raw_pairs, skipped)


def list_photos(paths: Iterable[Path], exclude: Globs = ()) -> tuple[list[Path], Counter[str]]:
    """Replace each directory in `paths` by its photos, and log the counts of skipped files.

    Returns:
        The photos, and the number of skipped files of each kind.

    Raises:
        InvalidFileError: A directory has no photos.
    """
    globs = _to_glob_list(exclude)
    is_excluded = _compile_globs(globs, Path())
    photo_paths: list[Path] = []
    skipped: Counter[str] = Counter()
    for path in paths:
        if path.is_dir():
            listing = list_directory(path, globs)
            if not listing.photo_names:
                summary = format_skipped_files(listing.skipped)
                raise InvalidFileError(f"There are no photos in {path}. {summary}".strip())
            photo_paths += [path / name for name in listing.photo_names]
            skipped += listing.skipped
        elif is_excluded(path.as_posix()):
            skipped["excluded"] += 1
        else:
            photo_paths.append(path)
    if skipped:
        logger.warning("%s", format_skipped_files(skipped))
    return photo_paths, skipped


def format_skipped_files(skipped: Mapping[str, int]) -> str:
    """Return a sentence such as "Skipped 3 files (video: 2, JPEG XL: 1).", or "" for none."""
    counts = Counter(skipped)
    if not (total := counts.total()):
        return ""
    kinds = ", ".join(f"{kind}: {count}" for kind, count in counts.most_common())
    return f"Skipped {format_count(total, 'file')} ({kinds})."


def normalize_filename(name: str) -> str:
    """Return a key that ignores letter case and Unicode composition, as many file systems do."""
    return unicodedata.normalize("NFC", name).lower()


def get_normalized_stem(name: str) -> str:
    """Return the normalized form of a relative path, without its last suffix."""
    return posixpath.splitext(normalize_filename(name))[0]


def find_raw_pairs(names: Sequence[str]) -> dict[str, str]:
    """Map each RAW file in `names` to the JPEG or HEIF file that has the same stem."""
    if not (raw_names := list(filter(is_raw_name, names))):
        return {}
    names_by_stem = {
        get_normalized_stem(name): name
        for name in reversed(names)
        if get_suffix(name) in _CAMERA_OUTPUT_SUFFIXES
    }
    return {
        name: names_by_stem[stem]
        for name in raw_names
        if (stem := get_normalized_stem(name)) in names_by_stem
    }


def _walk_directory(
    root: Path, is_excluded: Callable[[str], bool], skipped: Counter[str]
) -> Iterator[str]:
    """Yield the relative paths of the files below `root`, and count the others in `skipped`."""
    visited = set()
    directories = [_Directory("", os.path.realpath(root), is_excluded=False)]
    links: deque[_Directory] = deque()  # last, so that a file is listed under its real directory
    while directories or links:
        directory = directories.pop() if directories else links.popleft()
        if directory.real_path in visited:
            continue
        visited.add(directory.real_path)
        try:
            entries = sorted(os.scandir(directory.real_path), key=attrgetter("name"))
        except OSError:
            skipped["unreadable directory"] += not directory.is_excluded
            continue
        for entry in entries:
            name = directory.prefix + entry.name
            is_name_excluded = directory.is_excluded or is_excluded(name)
            is_link = entry.is_symlink() or entry.is_junction()
            if entry.name.startswith("."):
                # A name that starts with "._" is macOS metadata, whatever its suffix.
                skipped["hidden"] += is_photo_name(name) and not entry.name.startswith("._")
            elif os.path.isdir(entry) if is_link else entry.is_dir():
                if _SYSTEM_DIRECTORY_PATTERN.fullmatch(entry.name.lower()):
                    skipped["system directory"] += 1
                elif is_link:
                    links.append(_Directory(f"{name}/", os.path.realpath(entry), is_name_excluded))
                else:
                    directories.append(_Directory(f"{name}/", entry.path, is_name_excluded))
            elif is_name_excluded:
                skipped["excluded"] += 1
            elif (is_link and not os.path.exists(entry)) or entry.is_file():
                yield name  # a broken link is listed, so that reading it reports its name
            else:
                skipped["not a regular file"] += 1


def _to_glob_list(globs: Globs) -> list[str]:
    return [globs] if isinstance(globs, str) else list(globs)


def _compile_globs(globs: Globs, directory: Path) -> Callable[[str], bool]:
    """Return a predicate for the paths of which a trailing part matches one of `globs`.

    A glob may also start with the path of `directory`, as a shell completes it.
    """
    directory = Path(os.path.abspath(directory))
    paths = [Path(glob) for glob in _to_glob_list(globs)]
    for path in [Path(os.path.abspath(os.path.expanduser(path))) for path in paths]:
        if directory in path.parents:
            paths.append(path.relative_to(directory))
    expressions = [
        translate(normalize_filename(path.as_posix()).removeprefix("**/")) for path in paths
    ]
    if not expressions:
        return lambda _: False
    pattern = re.compile(f"(?:.*/)?(?:{'|'.join(expressions)})")
    return lambda name: bool(pattern.match(normalize_filename(name)))


def _find_masks(photo_names: Sequence[str]) -> set[str]:
    """Return the PNG files that are named as the training mask of another photo."""
    png_names = [name for name in photo_names if get_suffix(name) == ".png"]
    stems = set(map(get_normalized_stem, photo_names if png_names else ()))
    return {
        name
        for name in png_names
        for pattern, stem_template in _MASK_PATTERNS
        if (match := pattern.fullmatch(normalize_filename(name)))
        and match.expand(stem_template) in stems
    }
