"""A study's numbers as rows of text, for the terminal and the report alike."""

from collections.abc import Sequence

from rl_lightning.study.comparison.arms import Design
from rl_lightning.study.comparison.measures import ArmResult, Pair
from rl_lightning.study.statistics import Estimate
from rl_lightning.study.text import MISSING, Cell, Table, aligned, number, wrapped


def _with_interval(estimate: Estimate, spec: str = "") -> Cell:
    value, low, high = (format(x, spec) if spec and x is not None else number(x) for x in estimate)
    return value, "" if estimate.low is None else f"[{low}, {high}]"


def _steps(estimate: Estimate, budget: int) -> Cell:
    value, low, high = (f">{budget:,}" if x is None else f"{x:,.0f}" for x in estimate)
    return value, "" if estimate.low is None else f"[{low}, {high}]"


def arms(results: Sequence[ArmResult], design: Design) -> Table:
    columns = {
        "Arm": [(arm.label, "") for arm in results],
        "Area under curve": [_with_interval(arm.area) for arm in results],
        "Final return": [_with_interval(arm.final_return) for arm in results],
    }
    if any(arm.success is not None for arm in results):
        rates = (MISSING if arm.success is None else f"{arm.success:.0%}" for arm in results)
        columns["Success"] = [(rate, "") for rate in rates]
    if design.threshold is not None:
        columns["Solved"] = [(f"{arm.solved} of {design.seeds}", "") for arm in results]
        columns["Steps to solve"] = [_steps(x.steps_to_solve, design.total_steps) for x in results]
    return list(columns), list(map(list, zip(*columns.values())))


def pairs(compared: Sequence[Pair]) -> Table:
    rows = [
        [
            (pair.a.caption, ""),
            (pair.b.caption, ""),
            _with_interval(pair.difference),
            _with_interval(pair.probability_of_improvement, ".2f"),
            (f"{pair.p_value:.2g}", ""),
            ("yes" if pair.is_clear else "no", ""),
        ]
        for pair in compared
    ]
    return ["Arm", "Against", "Area gained", "P(improvement)", "Corrected p", "Clear"], rows


def summary(design: Design) -> str:
    algorithms = ", ".join(dict.fromkeys(arm.algorithm.__name__ for arm in design.arms))
    goal = (
        "no threshold, so no steps to solve"
        if design.threshold is None
        else f"solved at a true return of {design.threshold:g}"
    )
    if (true := str(design.true_reward)) != "env":
        goal = f"the true reward is {true}; {goal}"
    return (
        f"{algorithms} on {design.task.name}: {len(design.arms)} arms of {design.seeds} "
        f"seed{'s' * (design.seeds > 1)}, {design.total_steps:,} steps each; {goal}."
    )


def for_terminal(
    design: Design, results: Sequence[ArmResult], compared: Sequence[Pair]
) -> list[str]:
    both = arms(results, design), pairs(compared)
    parts = [wrapped(summary(design)), *(aligned(*table) for table in both if table[1])]
    note = "Area under curve: the mean true return over training. Brackets are 95% intervals."
    return parts + [note] * bool(results)
