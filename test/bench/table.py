"""Rows of figures, each held against its target."""

import argparse
from dataclasses import dataclass

import measure
from contenders import LIMIT, UCX_ALLOCATED
from measure import Contender, Figure, Trial


@dataclass(frozen=True)
class Row:
    """The first contender is held against the best other one but the limit and UCX's memory."""
    title: str
    contenders: list[Contender]
    trial: Trial
    target: float = 0.0
    rival: str = ""  # If set, the only name that the target is about.


def lead(figures: dict[str, Figure], own: str, rival: str = "") -> float:
    return min((figures[own].lead_over(figure) for name, figure in figures.items()
                if name not in (own, LIMIT, UCX_ALLOCATED) and rival in ("", name)),
               default=float("inf"))


def show(title: str, names: list[str], figures: dict[str, Figure], target: float,
         rival: str = "") -> bool:
    """Print one row. Return whether it meets its target."""
    if not figures:
        print(f"{title:30}no figure: the CPUs never stayed at one distance", flush=True)
        return False
    ratio = lead(figures, names[0], rival)
    cells = "".join(f" {str(figures.get(name, '')):>16}" for name in names)
    verdict = "MISSED" if ratio < target else "met" if target else ""
    tuned = "; ".join(f"{name}: {figure.contender.variant}" for name, figure in figures.items()
                      if figure.contender.variant)
    digits = 2 if round(target, 2) == target else 3
    distance = f"{figures[names[0]].distance:.0f} ns" if figures[names[0]].distance else ""
    print(f"{title:30}{cells}{ratio:7.{digits}f}{target or '':>7}{distance:>9}  {verdict:7}{tuned}",
          flush=True)
    return ratio >= target


def show_head(title: str, names: list[str]) -> None:
    if len(title) > 30:
        print(f"\n{title}", end="")
        title = ""
    print(f"\n{title:30}{''.join(f'{name:>17}' for name in names)}{'lead':>7}{'target':>7}"
          f"{'distance':>9}")


def names_of(contenders: list[Contender]) -> list[str]:
    return list(dict.fromkeys(contender.name for contender in contenders))


def report(options: argparse.Namespace, title: str, rows: list[Row]) -> bool:
    rows = [row for row in rows if options.only in f"{title} {row.title}"]
    names = names_of([contender for row in rows for contender in row.contenders])
    if rows:
        show_head(title, names)
    met = True
    for row in rows:
        figures = measure.collect(row.contenders, row.trial, options.runs, options.time)
        met &= show(row.title, names, figures[row.trial.sizes[0]], row.target, row.rival)
    return met


def report_jobs(options: argparse.Namespace, title: str, everyone: list[Contender], job: measure.Job,
                target: float | dict[str, float], rival: str = "", runs: int = 0) -> bool:
    """For whole jobs, which last too long for the CPUs to stay at one distance.

    The target is one for all rows, or each row's own.
    """
    if options.only not in title:
        return True
    samples = measure.in_turns(everyone, job, runs or max(3, options.runs // 3))
    names = names_of(everyone)
    show_head(title, names)
    return all([show(name, names, measure.best_of_each(row),
                     target[name] if isinstance(target, dict) else target, rival)
                for name, row in samples.items()])
