"""Distorting image files: what `bapps distort` does."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image
from PIL.PngImagePlugin import PngInfo

import distortions
from bapps._support.errors import BappsError
from bapps._support.files import atomic
from bapps.photos.finding import PHOTO_SUFFIXES, find_photos
from bapps.photos.reading import read_photo
from distortions import Distortion, Recipe

_RECIPE_CHUNK = "recipe"
_LARGEST_RECIPE_BYTES = 2**20


class Job(NamedTuple):
    """One photo, and the recipe of each file to be made from it."""

    source: Path
    targets: dict[Path, Recipe]


def parse_distortion(terms: Sequence[str], severity: Any = None) -> Distortion:
    """Chain terms like `jpeg`, `jpeg:0.2..0.8` and `motion_blur:length=9,angle=45`.

    `severity` goes to the terms that have no settings of their own.
    """
    members = []
    for term in terms:
        name, _, text = term.partition(":")
        settings = {} if text else {"severity": severity}
        for setting in filter(None, text.split(",")):
            key, _, value = setting.rpartition("=")
            settings[key.strip() or "severity"] = parse_value(value)
        members.append(distortions.get(name.strip(), **settings))
    return distortions.Chain(members)


def parse_value(text: str) -> Any:
    """A number, true or false, a range `low..high`, or else a word."""
    if ".." in text and "/" not in text:
        return [parse_value(end) for end in text.split("..")]
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False}.get(text.strip().lower(), text.strip())


def read_recipe(path: Path) -> Recipe:
    """The recipe in a JSON file, or in a PNG file that `write` made."""
    if path.suffix.lower() != ".png":
        if path.stat().st_size > _LARGEST_RECIPE_BYTES:
            raise BappsError(f"{path} is too large to be a recipe")
        return Recipe.from_json(path.read_bytes())
    with Image.open(path) as image:
        if _RECIPE_CHUNK not in image.info:
            raise BappsError(f"{path} holds no recipe: `bapps distort` did not write it")
        return Recipe.from_json(image.info[_RECIPE_CHUNK])


def plan(
    sources: Sequence[Path], out: Path, variants: dict[str, Callable[[str], Recipe]]
) -> list[Job]:
    """Name every output, and refuse before anything is written if one is in the way.

    `variants` maps an ending for the file's name to what draws a recipe for a photo's name.
    """
    photos = _named_photos(sources, out)
    if out.suffix.lower() == ".png" and not out.is_dir():
        if len(photos) * len(variants) > 1:
            raise BappsError(f"several images cannot go into {out}: give -o a folder")
        (source, name), (draw,) = photos[0], variants.values()
        jobs = [Job(source, {out: draw(name.as_posix())})]
    elif out.suffix.lower() in PHOTO_SUFFIXES and not out.is_dir():
        raise BappsError(f"results are PNG, so that saving adds no damage: rename {out.name}")
    else:
        # a.jpg and a.png must not both become a.png, on any file system.
        stems = Counter(str(name.with_suffix("")).casefold() for _, name in photos)
        jobs = []
        for source, name in photos:
            stem = name.with_suffix("")
            stem = stem if stems[str(stem).casefold()] == 1 else name
            recipes = {end: draw(name.as_posix()) for end, draw in variants.items()}
            jobs.append(Job(source, {out / f"{stem}{end}.png": r for end, r in recipes.items()}))
    _refuse_clashes(jobs)
    return jobs


def _named_photos(sources: Sequence[Path], out: Path) -> list[tuple[Path, Path]]:
    photos = []
    for source in sources:
        if source.is_dir():
            if out.resolve().is_relative_to(source.resolve()):
                raise BappsError(f"{out} is inside {source}: give -o a folder outside it")
            photos += [(path, path.relative_to(source)) for path in find_photos(source)]
        elif source.is_file():
            photos.append((source, Path(source.name)))
        else:
            raise BappsError(f"there is no file or folder {source}")
    return photos


def _refuse_clashes(jobs: Sequence[Job]) -> None:
    makers: dict[str, Job] = {}
    for job in jobs:
        for target in job.targets:
            if target.exists():
                raise BappsError(f"{target} already exists: remove it, or choose another -o")
            if (other := makers.setdefault(str(target).casefold(), job)) is not job:
                raise BappsError(
                    f"{other.source} and {job.source} would both become {target}: "
                    "distort them one at a time"
                )


def write(job: Job) -> str | None:
    """Make the job's files, each with its recipe inside. Return why not, if the photo is unfit."""
    try:
        pixels = read_photo(job.source)
    except BappsError as error:
        return str(error)
    for target, recipe in job.targets.items():
        try:
            distorted = recipe(pixels)
        except ValueError as error:
            return f"cannot distort {job.source}: {error}"
        text = PngInfo()
        text.add_text(_RECIPE_CHUNK, recipe.to_json())
        with atomic(target, sync=False) as partial:
            Image.fromarray(distorted).save(partial, "PNG", pnginfo=text, compress_level=1)
    return None


def as_json_line(source: Path, target: Path, recipe: Recipe) -> str:
    steps = json.loads(recipe.to_json())
    return json.dumps({"source": str(source), "path": str(target), "recipe": steps})
