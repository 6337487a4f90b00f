"""Distorting image files: `bapps.distort`."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image
from PIL.PngImagePlugin import PngInfo

import distortions
from bapps._support.console import progress
from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, AnyPaths, as_path, as_paths, atomic
from bapps._support.threads import in_threads
from bapps._support.user_code import run_file
from bapps.photos.finding import PHOTO_SUFFIXES, find_photos
from bapps.photos.reading import read_photo
from distortions import Distortion, Recipe, SpecError

_RECIPE_CHUNK = "recipe"
_LARGEST_RECIPE_BYTES = 2**20
_LONGEST_SWEEP = 101  # File names give the severity to two decimals.

# From the ending of a result's name to what draws its recipe, given the image's name.
Variants = dict[str, Callable[[str], Recipe]]


class DistortedFile(NamedTuple):
    """An image, the PNG file made from it, and the recipe between them."""

    source: Path
    path: Path
    recipe: Recipe

    def to_json(self) -> str:
        recipe = json.loads(self.recipe.to_json())
        return json.dumps({"source": str(self.source), "path": str(self.path), "recipe": recipe})


class Distorted(NamedTuple):
    """The files that were written, and why each image that was left out is unfit."""

    files: list[DistortedFile]
    left_out: dict[Path, str]


def distort(
    images: AnyPaths,
    out: AnyPath = "distorted",
    distortion: Distortion | str | Sequence[str] | None = None,
    *,
    severity: float | Sequence[float] | str | None = None,
    sweep: int | None = None,
    seed: int = 0,
    recipe: Recipe | AnyPath | None = None,
    plugins: AnyPaths = (),
    workers: int | None = None,
) -> Distorted:
    """Distort image files. Each result is a PNG file that holds its recipe.

    No file is overwritten: if one is in the way, nothing is written.

    Args:
        images: Image files, or folders of them.
        out: A folder, which gets the layout of `images`; or one .png file.
        distortion: A `Distortion`, or one or more terms to chain, such as "jpeg", "jpeg:0.4" and
            "motion_blur:length=9,angle=0..90". By default "traditional".
        severity: A number or a range from 0 to 1, for the terms without settings of their own.
        sweep: Write this many results an image, at severities from 0 to 1.
        seed: Decides each image's recipe, together with its path within its folder.
        recipe: Apply this to every image instead: a `Recipe`, a JSON file or an earlier result.
        plugins: Python files that define operators.
        workers: How many threads; by default one a core.

    Returns:
        `files`, each with its `source`, `path` and `recipe`; and `left_out`, the reason for each
        image that could not be read or distorted.

    Example:
        >>> done = bapps.distort("photos/coffee.png", "blurred", "gaussian_blur", sweep=3)
        >>> [(file.path.name, str(file.recipe)) for file in done.files][1]
        ('coffee-0.50.png', 'gaussian_blur 0.50')
    """
    for plugin in as_paths(plugins):
        run_file(plugin)
    variants: Variants
    if recipe is None:
        variants = _variants(distortion or "traditional", severity, sweep, seed)
    elif distortion or severity is not None or sweep is not None:
        raise BappsError("a recipe fixes everything: leave out the distortion, severity and sweep")
    else:
        stored = recipe if isinstance(recipe, Recipe) else _read_recipe(as_path(recipe))
        variants = {"": lambda name: stored}
    planned = _plan(as_paths(images), as_path(out), variants)
    left_out = {}
    with progress("Distorting", len(planned)) as advance:
        for files, fault in zip(planned, in_threads(_write, planned, workers), strict=True):
            if fault:
                left_out[files[0].source] = fault
            advance(1)
    return Distorted([file for files in planned for file in files if file.path.exists()], left_out)


def _variants(
    given: Distortion | str | Sequence[str], severity: Any, sweep: int | None, seed: int
) -> Variants:
    def draw(distortion: Distortion, name: str) -> Recipe:
        return distortion.sample((seed, name))

    terms = [] if isinstance(given, Distortion) else [given] if isinstance(given, str) else given
    if severity is not None and sweep is not None:
        raise BappsError("give a severity or a sweep, not both")
    if (severity is not None or sweep is not None) and all(":" in term for term in terms):
        raise BappsError("a severity or a sweep needs a distortion's name without settings")
    if isinstance(given, Distortion):
        return {"": partial(draw, given)}
    if sweep is None:
        levels = {"": _parse_value(severity) if isinstance(severity, str) else severity}
    elif sweep in range(2, _LONGEST_SWEEP + 1):
        steps = [step / (sweep - 1) for step in range(sweep)]
        levels = {f"-{level:.2f}": round(level, 4) for level in steps}
    else:
        raise BappsError(f"a sweep has 2 to {_LONGEST_SWEEP} severities, not {sweep}")
    return {end: partial(draw, _parse_terms(terms, level)) for end, level in levels.items()}


def _parse_terms(terms: Sequence[str], severity: Any) -> Distortion:
    """Chain terms like `jpeg`, `jpeg:0.2..0.8` and `motion_blur:length=9,angle=45`.

    `severity` goes to the terms that have no settings of their own.
    """
    members = []
    for term in terms:
        name, _, text = term.partition(":")
        settings = {} if text else {"severity": severity}
        for setting in filter(None, text.split(",")):
            key, _, value = setting.rpartition("=")
            settings[key.strip() or "severity"] = _parse_value(value)
        members.append(distortions.get(name.strip(), **settings))
    return distortions.Chain(members)


def _parse_value(text: str) -> Any:
    """A number, true or false, a range `low..high`, or else a word."""
    if ".." in text and "/" not in text:
        return [_parse_value(end) for end in text.split("..")]
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False}.get(text.strip().lower(), text.strip())


def _read_recipe(path: Path) -> Recipe:
    """The recipe in a JSON file, or in a PNG file that `distort` wrote."""
    if path.suffix.lower() != ".png":
        if path.stat().st_size > _LARGEST_RECIPE_BYTES:
            raise BappsError(f"{path} is too large to be a recipe")
        return Recipe.from_json(path.read_bytes())
    with Image.open(path) as image:
        if _RECIPE_CHUNK not in image.info:
            raise BappsError(f"{path} holds no recipe: `bapps distort` did not write it")
        return Recipe.from_json(image.info[_RECIPE_CHUNK])


def _plan(sources: Sequence[Path], out: Path, variants: Variants) -> list[list[DistortedFile]]:
    """The files to make from each image. It refuses if one is in the way."""
    photos = _named_photos(sources, out)
    if not photos:
        raise BappsError(f"found no image in {', '.join(map(str, sources)) or 'an empty list'}")
    one_file = out.suffix.lower() in PHOTO_SUFFIXES and not out.is_dir()
    if one_file and out.suffix.lower() != ".png":
        raise BappsError(f"results are PNG, so that saving adds no damage: rename {out.name}")
    if one_file and len(photos) * len(variants) > 1:
        raise BappsError(f"several images cannot go into {out}: write to a folder")
    # a.jpg and a.png must not both become a.png, on any file system.
    stems = Counter(str(name.with_suffix("")).casefold() for _, name in photos)
    planned = []
    for source, name in photos:
        stem = name.with_suffix("")
        stem = stem if stems[str(stem).casefold()] == 1 else name
        planned.append(
            [
                DistortedFile(
                    source, out if one_file else out / f"{stem}{end}.png", draw(name.as_posix())
                )
                for end, draw in variants.items()
            ]
        )
    _refuse_clashes([file for files in planned for file in files])
    return planned


def _named_photos(sources: Sequence[Path], out: Path) -> list[tuple[Path, Path]]:
    photos = []
    for source in sources:
        if source.is_dir():
            if out.resolve().is_relative_to(source.resolve()):
                raise BappsError(f"{out} is inside {source}: write to a folder outside it")
            photos += [(path, path.relative_to(source)) for path in find_photos(source)]
        elif source.is_file():
            photos.append((source, Path(source.name)))
        else:
            raise BappsError(f"there is no file or folder {source}")
    return photos


def _refuse_clashes(files: Sequence[DistortedFile]) -> None:
    first: dict[str, DistortedFile] = {}
    for file in files:
        if file.path.exists():
            raise BappsError(f"{file.path} already exists: remove it, or write elsewhere")
        if (other := first.setdefault(str(file.path).casefold(), file)) is not file:
            raise BappsError(
                f"{other.source} and {file.source} would both become {file.path}: "
                "distort them one at a time"
            )


def _write(files: Sequence[DistortedFile]) -> str | None:
    """Make one image's files, each with its recipe inside. Return why not, if it is unfit."""
    try:
        pixels = read_photo(files[0].source)
    except BappsError as error:
        return str(error)
    for source, path, recipe in files:
        try:
            distorted = recipe(pixels)
        except SpecError as error:
            return f"cannot distort {source}: {error}"
        text = PngInfo()
        text.add_text(_RECIPE_CHUNK, recipe.to_json())
        with atomic(path, sync=False) as unfinished:
            Image.fromarray(distorted).save(unfinished, "PNG", pnginfo=text, compress_level=1)
    return None
