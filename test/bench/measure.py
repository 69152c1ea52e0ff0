"""Measuring contenders in turns, on a host that moves its CPUs about."""

import json
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import common

# Two distances are the same if they differ by less than this factor.
SAME_DISTANCE = 1.25


@dataclass(frozen=True, eq=False)
class Contender:
    """A build of weft-perf at one setting. Those with one name are one peer, at its best."""
    name: str
    command: list[str | Path]
    settings: dict[str, str] = field(default_factory=dict)
    library: Path | None = None  # The one that it must have run on.
    variant: str = ""
    least_size: int = 0  # Below it, this setting changes nothing.
    optional: bool = False  # It is dropped, with a note, if it does not run.
    pml: str = ""  # The one that Open MPI must have taken.


@dataclass(frozen=True)
class Trial:
    work: str
    sizes: tuple[int, ...]
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sample:
    value: float
    unit: str
    distance: float


@dataclass(frozen=True)
class Figure:
    contender: Contender
    median: float
    spread: float  # Half the range between the quartiles, as a part of the median.
    unit: str
    distance: float

    def __str__(self) -> str:
        value, unit = self.median, self.unit
        if unit == "us" and value < 1:
            value, unit = 1000 * value, "ns"
        elif unit == "us" and value >= 1000:
            value, unit = value / 1000, "ms"
        elif unit == "GB/s" and value < 1:
            value, unit = 1000 * value, "MB/s"
        return f"{value:.{3 if value < 999 else 4}g} {unit} ±{self.spread:.0%}"

    def lead_over(self, other: "Figure") -> float:
        """How many times as good this is."""
        return other.median / self.median if self.unit in ("us", "s") else self.median / other.median


Point = tuple[str, int]  # A work and a size.
Samples = dict[Contender, list[Sample]]
Job = Callable[[Contender], dict[str, list[Sample]]]  # One launch gives samples for each row.
dropped: set[Contender] = set()


def same(a: float, b: float) -> bool:
    return max(a, b) <= SAME_DISTANCE * min(a, b)


def drop(contender: Contender, error: common.RunFailed) -> None:
    if not contender.optional:
        raise error
    dropped.add(contender)
    print(f"({contender.name} {contender.variant} does not run here: {str(error)[:100]!r})")


def require_library(contender: Contender, loaded: str) -> None:
    if contender.library:
        common.require_library(loaded, contender.library)
    elif Path(loaded).parent.name == "weft":
        raise common.RunFailed(f"{contender.name} ran on {loaded}")


def run_once(contender: Contender, points: list[Point], options: tuple[str, ...],
             milliseconds: int, steady: bool = True) -> list[tuple[Point, Sample]]:
    """If it must be steady, a run is left out if the CPUs were moved meanwhile."""
    works = [f"{work}:{','.join(str(size) for own, size in points if own == work)}"
             for work in dict(points)]
    output = common.run([*contender.command, "--json", "--time", str(milliseconds), *options, *works],
                        contender.settings)
    # An MPI's own messages may come between the parts of the report.
    head, *results = re.findall(r'{"library".*"results": \[|{"work"[^}]*}', output)
    report = json.loads(f"{head}{','.join(results)}]}}")
    require_library(contender, report["library"])
    if contender.pml and not report["version"].endswith(f"pml {contender.pml}"):
        raise common.RunFailed(f"it ran on {report['version']}, not on {contender.pml}")
    return [((result["work"], result["bytes"]),
             Sample(result["value"], result["unit"], result["distance_ns"][0]))
            for result in report["results"] if not steady or same(*result["distance_ns"])]


def at_one_distance(samples: Samples) -> Samples:
    """Keep the samples around the distance at which the poorest contender has the most."""
    groups = [{contender: [sample for sample in own if same(sample.distance, centre.distance)]
               for contender, own in samples.items()} for centre in next(iter(samples.values()))]
    return max(groups, key=lambda group: min(map(len, group.values())),
               default={contender: [] for contender in samples})


def figure_of(contender: Contender, samples: list[Sample]) -> Figure:
    low, median, high = statistics.quantiles([sample.value for sample in samples])
    return Figure(contender, median, (high - low) / 2 / median, samples[0].unit,
                  statistics.median(sample.distance for sample in samples))


def best_of_each(samples: Samples) -> dict[str, Figure]:
    """Each name's best figure. There are none if any contender has under three samples."""
    best: dict[str, Figure] = {}
    if min(map(len, samples.values())) >= 3:
        for figure in (figure_of(*item) for item in samples.items()):
            name = figure.contender.name
            if name not in best or figure.lead_over(best[name]) > 1:
                best[name] = figure
    return best


def collect_points(contenders: list[Contender], points: list[Point], options: tuple[str, ...], runs: int,
                   milliseconds: int, repeats: int = 1) -> dict[Point, dict[str, Figure]]:
    """Take turns, also at going first, until each point has enough runs at one distance.

    One launch measures all the points, and repeats each for contenders that are slow to start.
    """
    samples: dict[Point, Samples] = {
        point: {contender: [] for contender in contenders
                if point[1] >= contender.least_size and contender not in dropped}
        for point in points}
    for turn in range(5 * runs // repeats + 2):
        wanting = [point for point in points
                   if min(map(len, at_one_distance(samples[point]).values())) < runs]
        first = turn % len(contenders)
        for contender in contenders[first:] + contenders[:first]:
            own = [point for point in wanting if contender in samples[point]]
            try:
                results = run_once(contender, own * repeats, options, milliseconds) if own else []
            except common.RunFailed as error:
                drop(contender, error)
                for by_contender in samples.values():
                    by_contender.pop(contender, None)
                continue
            for point, sample in results:
                samples[point][contender].append(sample)
    return {point: best_of_each(at_one_distance(samples[point])) for point in points}


def collect(contenders: list[Contender], trial: Trial, runs: int,
            milliseconds: int) -> dict[int, dict[str, Figure]]:
    """The figures of one work, by size."""
    points = [(trial.work, size) for size in trial.sizes]
    return {size: figures for (_, size), figures in
            collect_points(contenders, points, trial.options, runs, milliseconds).items()}


def job(unit: str, *arguments: str, titles: dict[str, str] | None = None,
        seconds: int = 120) -> Job:
    """For a program that prints lines of "figure ROW VALUE", and one of "library PATH"."""
    def run(contender: Contender) -> dict[str, list[Sample]]:
        output = common.run([*contender.command, *arguments], contender.settings, seconds)
        if not (loaded := re.search(r"^library (.*)", output, re.M)):
            raise common.RunFailed(f"it names no library: {output}")
        require_library(contender, loaded[1])
        rows: dict[str, list[Sample]] = {}
        for row, value in re.findall(r"^figure (\S+) (.*)", output, re.M):
            rows.setdefault(titles[row] if titles else row, []).append(Sample(float(value), unit, 0))
        return rows

    return run


def in_turns(contenders: list[Contender], launch: Job, runs: int) -> dict[str, Samples]:
    """Take turns, also at going first, at jobs for which the CPUs' distance is not measured."""
    samples: dict[str, Samples] = {}
    for turn in range(runs):
        first = turn % len(contenders)
        for contender in contenders[first:] + contenders[:first]:
            try:
                for row, own in ({} if contender in dropped else launch(contender)).items():
                    samples.setdefault(row, {}).setdefault(contender, []).extend(own)
            except common.RunFailed as error:
                drop(contender, error)
    return {row: {one: own for one, own in by_contender.items() if one not in dropped}
            for row, by_contender in samples.items()}
