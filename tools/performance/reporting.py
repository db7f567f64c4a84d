"""Printing of metrics, and comparison with their goals."""

import math

missed_goals: list[str] = []


def report_metric(name: str, value: float, unit: str, maximum: float = math.inf, minimum: float = -math.inf) -> None:
    """Print `name`, `value` and `unit`, and whether the value meets its goal: `maximum` or `minimum`, if given."""
    line = f"  {name:<76}{value:9.2f} {unit:<3}"
    if math.isfinite(maximum) or math.isfinite(minimum):
        is_met = minimum <= value <= maximum
        goal = f"at most {maximum:.2f}" if math.isfinite(maximum) else f"at least {minimum:.2f}"
        line += f"  {'met' if is_met else 'MISSED'}: {goal}"
        if not is_met:
            missed_goals.append(name)
    print(line.rstrip(), flush=True)
