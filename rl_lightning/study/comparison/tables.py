"""A study's numbers as rows of text, for the terminal and the report alike."""

from collections.abc import Sequence

from rl_lightning.study.comparison.arms import Design
from rl_lightning.study.comparison.measures import ArmResult, Pair
from rl_lightning.study.page import Cell
from rl_lightning.study.statistics import Estimate

Table = tuple[list[str], list[list[Cell]]]  # headings and rows

MISSING = "n/a"


def number(value: float | None) -> str:
    if value is None:
        return MISSING
    if 10 <= abs(value) < 1e7:
        return f"{value:,.1f}" if abs(value) < 1000 else f"{value:,.0f}"
    return f"{value + 0.0:.3g}"


def _with_interval(estimate: Estimate, spec: str = "") -> Cell:
    value, low, high = (format(x, spec) if spec and x is not None else number(x) for x in estimate)
    return value, "" if estimate.low is None else f"[{low}, {high}]"


def _steps(estimate: Estimate, budget: int) -> Cell:
    value, low, high = (f">{budget:,}" if x is None else f"{x:,.0f}" for x in estimate)
    return value, "" if estimate.low is None else f"[{low}, {high}]"


def arms(results: Sequence[ArmResult], design: Design) -> Table:
    headings = ["Arm", "Area under curve", "Final return", "Solved", "Steps to solve", "Scale"]
    rows = [
        [
            (arm.label, ""),
            _with_interval(arm.area),
            _with_interval(arm.final_return),
            (f"{arm.solved} of {design.seeds}", ""),
            _steps(arm.steps_to_solve, design.total_steps),
            (number(arm.outcome.scale), ""),
        ]
        for arm in results
    ]
    if design.threshold is None:
        return headings[:3] + headings[5:], [row[:3] + row[5:] for row in rows]
    return headings, rows


def pairs(compared: Sequence[Pair]) -> Table:
    rows = [
        [
            (pair.a.label, ""),
            (pair.b.label, ""),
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
    parts = [summary(design), *(_aligned(*table) for table in both if table[1])]
    if results:
        parts.append(
            "Area under curve: the mean true return over training. Scale: the mean size of the "
            "reward for a random step.\nBrackets are 95% intervals."
        )
    return parts


def _aligned(headings: list[str], rows: list[list[Cell]]) -> str:
    lines = [headings, *([" ".join(cell).strip() for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
