"""Whether draws can be trusted and, where not, why and what to try."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mixwell.diagnostics.block import FEWEST_DRAWS
from mixwell.results import advice
from mixwell.results.layout import listing
from mixwell.results.mixing import ESS_TARGET, RHAT_LIMIT, Mixing
from mixwell.results.record import Record
from mixwell.results.text import printable

_LONGER = "Run longer, with fit.extend(draws) or with draws=None"


@dataclass(frozen=True)
class Verdict:
    """The judgement of a run.

    Attributes:
        problems: Each reason not to trust the draws, with what to try.
        notes: What is worth knowing, and does not speak against the draws.
        shortfall: About how many times its present length the run must be for R-hat and ESS to
            pass. It is at most 1 exactly when they do, and infinite if nothing can be measured.
        stuck: Whether some chain never moved, which more draws are unlikely to mend.
        divergences: How many kept transitions diverged.
        rhat: The largest R-hat.
        ess: The smallest bulk or tail ESS.
    """

    problems: tuple[str, ...]
    notes: tuple[str, ...] = ()
    shortfall: float = np.inf
    stuck: bool = False
    divergences: int = 0
    rhat: float = np.nan
    ess: float = np.nan

    @property
    def reliable(self) -> bool:
        return not self.problems

    @property
    def headline(self) -> str:
        if self.problems:
            count = len(self.problems)
            return f"Not reliable: {count} problem{'s' * (count > 1)}."
        if np.isnan(self.ess):
            return "Reliable: every quantity is constant."
        return (
            f"Reliable: R-hat is at most {self.rhat:.3f}, and every quantity "
            f"has at least {int(self.ess):,} effective draws."
        )

    def __str__(self) -> str:
        items = [f"- {problem}" for problem in self.problems]
        items += [f"Note: {note}" for note in self.notes]
        return "\n".join(
            textwrap.fill(printable(line), 100, subsequent_indent="  ", break_on_hyphens=False)
            for item in [self.headline, *items]
            for line in item.replace("\n", "\n  ").split("\n")
        )


def judge(record: Record, *, ess: float = ESS_TARGET) -> Verdict:
    """Judge the log density, the unknowns (kept or not) and the kept quantities of a run.

    Args:
        record: The run. Only `draws` and `quantities` are needed; the rest is used if present.
        ess: The bulk and tail ESS that each quantity needs.
    """
    chains, length, _ = record.draws.shape
    problems = list(record.problems)
    if record.interrupted:
        problems.insert(
            0,
            f"The run was interrupted after {length:,} draws a chain. Go on with "
            "fit.extend(draws), or with `mixwell resume` if it was stored.",
        )
    if length < FEWEST_DRAWS or not chains:
        problems.append(f"There are too few draws to judge: {length} a chain. {_LONGER}.")
        return Verdict(tuple(problems), tuple(record.notes))

    mixing = Mixing(record)
    diverging = np.asarray(record.stats.get("diverging", False), bool)
    stuck = list(_stuck(mixing))
    slow = [*_drift(mixing), *_disagreement(mixing), *_few_effective_draws(mixing, ess)]
    problems += [*_non_finite(mixing), *stuck, *_copies(mixing), *_divergences(diverging), *slow]
    causes = list(advice.causes_of_slow_mixing(record))
    notes = [*record.notes, *advice.remarks(record, mixing)]
    (problems if stuck or slow else notes).extend(causes)

    largest_rhat = float(np.fmax.reduce(mixing.rhat, initial=np.nan))
    smallest_ess = float(np.fmin.reduce(mixing.ess, initial=np.nan))
    # The excess of R-hat over 1, like 1/ESS, falls in proportion to the length of the run.
    needs = [ess / smallest_ess, (largest_rhat - 1) / (RHAT_LIMIT - 1), 1.1 if slow else 0.0]
    return Verdict(
        tuple(dict.fromkeys(problems)),
        tuple(notes),
        shortfall=np.inf if stuck else float(np.nanmax(needs)),
        stuck=bool(stuck),
        divergences=int(diverging.sum()),
        rhat=largest_rhat,
        ess=smallest_ess,
    )


def _non_finite(mixing: Mixing) -> Iterator[str]:
    columns = np.flatnonzero(mixing.non_finite)
    if len(columns):
        names = mixing.name_worst(columns, -mixing.non_finite, lambda count: f"{-count:,.0f}")
        yield (
            f"Some draws are NaN or infinite (count in brackets): {names}. Their summaries are "
            "undefined. Look for overflow, a division by zero, or the log of a number that is not "
            "positive."
        )


def _stuck(mixing: Mixing) -> Iterator[str]:
    everywhere = mixing.frozen.sum(axis=1) == mixing.chains
    for columns in map(np.flatnonzero, (mixing.frozen.any(axis=1) & ~everywhere, everywhere)):
        if not len(columns):
            continue
        chains = np.flatnonzero(mixing.frozen[columns].any(axis=0))
        who = "Every chain is"
        if not everywhere[columns[0]]:
            who = f"{name_chains(chains).capitalize()} {'are' if len(chains) > 1 else 'is'}"
        yield (
            f"{who} stuck: {mixing.name_worst(columns)} never moved there, so the ESS and Monte "
            "Carlo error are undefined. Check the starting values (init=), try a smaller proposal "
            "or a longer warmup, and look for a constraint that leaves no room to move."
        )


def _copies(mixing: Mixing) -> Iterator[str]:
    if mixing.twins is not None:
        yield (
            f"{name_chains(list(mixing.twins)).capitalize()} have the same draws, so their "
            "agreement proves nothing and the ESS is too high. Give each chain its own seed."
        )


def _divergences(diverging: np.ndarray) -> Iterator[str]:
    count = int(diverging.sum())
    if count:
        yield (
            f"{count:,} of {diverging.size:,} transitions diverged. Divergences mark a region "
            "that the sampler cannot enter, so the estimates may be biased. fit.plot.pairs() shows "
            "where. Give scales a prior that keeps them from zero, write hierarchical effects as "
            "mean + sd * z, or take smaller steps."
        )


def _drift(mixing: Mixing) -> Iterator[str]:
    columns = np.flatnonzero(mixing.drifting)
    if len(columns):
        yield (
            f"The chains still drift: early draws of {mixing.name_worst(columns, -mixing.rhat)} "
            "differ from late ones. Use a longer warmup or better starting values. If the drift "
            "never ends, the posterior may be improper: give every unknown a proper prior."
        )


def _disagreement(mixing: Mixing) -> Iterator[str]:
    columns = np.flatnonzero(mixing.rhat >= RHAT_LIMIT)
    if not len(columns):
        return
    names = mixing.name_worst(columns, -mixing.rhat, lambda rhat: f"{-rhat:.3f}")
    who = "The chains" if mixing.chains > 1 else "The two halves of the chain"
    text = f"{who} disagree: R-hat is too high for {names}. It should be under {RHAT_LIMIT}."
    worst = columns[np.argmax(mixing.rhat[columns])]
    apart = mixing.chain_apart(worst)
    if apart is not None:
        text += f" {name_chains([apart]).capitalize()} is apart from the others."
    text += f" {_LONGER}."
    if mixing.rhat[worst] > 1.1:
        text += (
            " If that does not help, look at fit.plot.trace(): the posterior may have several "
            "modes, or unknowns that the data cannot tell apart."
        )
    yield text


def _few_effective_draws(mixing: Mixing, target: float) -> Iterator[str]:
    columns = np.flatnonzero(mixing.ess < target)
    if len(columns):
        names = mixing.name_worst(columns, mixing.ess, lambda ess: f"{int(ess):,}")
        needed = mixing.length * target / mixing.ess[columns].min()
        yield (
            f"There are too few effective draws of {names}. Bulk and tail ESS should be "
            f"{target:,.0f} or more. {_LONGER}: it needs at least "
            f"{float(f'{needed * 1.1:.2g}'):,.0f} draws a chain."
        )


def name_chains(chains: np.ndarray | list[int]) -> str:
    """Name chains so that those who count from 0 and from 1 both read them rightly."""
    words = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth"]
    return listing(
        [
            f"the {words[i]} chain (index {i})" if i < 8 else f"the chain of index {i}"
            for i in chains
        ]
    )
